"""The JAX that is already installed. Needs neither the network nor uv."""

import os
import re
import shutil
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from asv_jax.builds.base import EnvironmentOverrides, Installation, compute_shell_suffix, inspect_interpreter
from asv_jax.builds.catalogue import OLDEST_VERSION, Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError


def parse_interpreter(spec: str) -> Path | None:
    """Return the interpreter that `spec`, a value of -E, names, or None."""
    kind, _, python = spec.partition(":")
    if python == "same" or (kind == "existing" and not python):
        return Path(sys.executable)
    if kind != "existing":
        return None
    if executable := shutil.which(Path(python).expanduser()):
        return Path(executable).absolute()
    raise UserError(f"There is no Python at {python}. Give the path of one that has JAX installed.")


def _inspect_jax_installation(python: Path) -> Installation:
    search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    installation = inspect_interpreter(python, os.pathsep.join(str(Path(p).resolve()) for p in search_path if p))
    packages = installation.packages
    if "jax" not in packages:
        hint = "Name one that has it with -E existing:/path/to/python" if str(python) == sys.executable else ""
        raise UserError(f"JAX is not installed for {python}. {hint or 'Install it'}, or leave out -E.")
    cuda_matches = re.findall(r"jax-cuda(\d+)-plugin|\+cuda(\d\d)", " ".join([*packages, packages.get("jaxlib", "")]))
    return replace(installation, cuda_major=int("".join(cuda_matches[-1])) if cuda_matches else None)


def _is_published(release: BuildSpec, packages: dict[str, str]) -> bool:
    jaxlib = packages.get("jaxlib", "0").partition("+cuda")[0]
    is_final = not any("+" in version or Version(version).is_prerelease for version in (packages["jax"], jaxlib))
    return is_final and release.sort_key >= OLDEST_VERSION and not release.yanked


class ExistingEnvironment:
    """One interpreter, or several that each have another release."""

    def __init__(self, installations: dict[BuildSpec, Installation]) -> None:
        self.installations, self.installed_releases = installations, sorted(installations)
        self.python = installations[self.installed_releases[0]].python_version
        self.tool_sets: tuple[str, ...] = ()
        self.pins: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.name = f"existing-py{self.python}{compute_shell_suffix({})}"
        self.is_recordable = all(
            _is_published(release, installation.packages) for release, installation in installations.items()
        )

    @classmethod
    def from_interpreter(cls, python: Path, catalogue: Catalogue) -> "ExistingEnvironment":
        installation = _inspect_jax_installation(python)
        version = Version(installation.packages["jax"].partition("+")[0])
        today = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return cls({catalogue.releases_by_version.get(version) or BuildSpec(str(version), today): installation})

    def with_tool_sets(self, names: tuple[str, ...]) -> "ExistingEnvironment":
        return self  # nothing is installed into it

    def with_overrides(self, overrides: EnvironmentOverrides) -> "ExistingEnvironment":
        raise UserError("An existing environment is measured as it is. Leave out -E to vary its packages.")

    def supports_release(self, release: BuildSpec) -> bool:
        return release in self.installations

    def lease_installation(self, release: BuildSpec) -> AbstractContextManager[Installation]:
        return nullcontext(self.installations[release])


def merge_environments(environments: list[ExistingEnvironment]) -> list[ExistingEnvironment]:
    """Merge `environments` into one history if they have distinct published releases on one Python version."""
    installations = dict(item for environment in environments for item in environment.installations.items())
    has_one_name = len({environment.name for environment in environments}) == 1
    can_merge = has_one_name and all(environment.is_recordable for environment in environments)
    are_distinct = len(installations) == len(environments)
    return [ExistingEnvironment(installations)] if can_merge and are_distinct else environments
