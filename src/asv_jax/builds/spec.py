"""What to measure: a published release of JAX, or a variant of one.

A variant is a release with something changed: an overlaid commit or wheel, a setting, a library's version, or another
interpreter. Variants are measured and compared as releases are, and are stored separately from the release history.
"""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from packaging.version import Version

from asv_jax.builds.base import EnvironmentOverrides
from asv_jax.builds.overlay import Overlay


@dataclass(frozen=True)
class BuildSpec:
    """One entry of a timeline. Two are equal if they have one label, so a stored spec equals the one that was run."""

    label: str  # names it in results. For a release it is the version
    date: str = field(compare=False)
    pythons: tuple[str, ...] = field(default=(), compare=False)  # empty where not known
    yanked: bool = field(default=False, compare=False)
    is_variant: bool = False
    index: int = field(default=0, compare=False)  # in its timeline. A gap means that builds were omitted
    baseline_label: str = field(default="", compare=False)  # what it is compared with, if not the build before it
    # Stored results lack the remaining fields.
    base: "BuildSpec | None" = field(default=None, compare=False)
    overlay: Overlay = field(default_factory=Overlay, compare=False)
    overrides: EnvironmentOverrides = field(default_factory=EnvironmentOverrides, compare=False)

    @property
    def release(self) -> "BuildSpec":
        """The release that is installed, under any overlay."""
        return self.base or self

    @property
    def version(self) -> str:
        return self.release.label

    @property
    def name(self) -> str:
        """As users type it."""
        return self.label if self.is_variant else f"v{self.label}"

    @cached_property
    def hash(self) -> str:
        """asv's commit hash. Stored results are filed under it, so its formula can never change."""
        return hashlib.sha1(f"jax-v{self.label}".encode()).hexdigest()

    @cached_property
    def sort_key(self) -> Version:
        return Version(str(self.index) if self.is_variant else self.label)

    @property
    def published_at(self) -> datetime:
        return datetime.fromisoformat(self.date)

    def __lt__(self, other: "BuildSpec") -> bool:
        return self.sort_key < other.sort_key

    def create_variant(self, label: str = "", **changes: Any) -> "BuildSpec":
        """Return a variant that keeps this spec's label, overlay and overrides unless they are given."""
        return replace(self, label=label or self.label, is_variant=True, base=self.release, **changes)
