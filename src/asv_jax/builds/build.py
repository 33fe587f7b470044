"""A `BuildSpec` in the environment that installs it, which is what a worker runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from asv_jax.builds.base import Environment, Installation
from asv_jax.builds.spec import BuildSpec


@dataclass(frozen=True, eq=False)
class Build:
    environment: Environment  # with the spec's overrides applied
    spec: BuildSpec

    @classmethod
    def from_spec(cls, default_environment: Environment, spec: BuildSpec) -> "Build":
        environment = spec.overrides.apply_to(default_environment)
        if spec.overlay and environment.installed_releases and not environment.supports_release(spec.release):
            spec = replace(spec, base=environment.installed_releases[-1])  # the overlay runs on the user's jaxlib
        return cls(environment, spec)

    @property
    def _identity(self) -> tuple[object, ...]:
        """One commit has one label on every jaxlib, so the label alone does not identify an installation."""
        return self.environment, self.label, self.spec.version, self.spec.overlay

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Build) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def label(self) -> str:
        return self.spec.label

    @property
    def is_supported(self) -> bool:
        return self.environment.supports_release(self.spec.release)

    @property
    def variables(self) -> dict[str, str]:
        names = {"ASV_COMMIT": self.spec.release.hash, "ASV_ENV_NAME": self.environment.name}
        return {**names, **self.environment.variables}

    @contextmanager
    def lease_installation(self) -> Iterator[Installation]:
        with (
            self.environment.lease_installation(self.spec.release) as release,
            self.spec.overlay.apply_to(release) if self.spec.overlay else nullcontext(release) as installation,
        ):
            yield installation
