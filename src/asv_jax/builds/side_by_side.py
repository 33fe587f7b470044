"""Environments as builds of one run: the cells of asv's matrix on one release, or several existing interpreters."""

from collections.abc import Sequence

from asv_jax.builds.base import Environment, EnvironmentOverrides
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import assign_indices


def format_label(release: BuildSpec, environment: str) -> str:
    return f"{release.version} in {environment}"


def create_matrix_timeline(environments: Sequence[Environment], release: BuildSpec) -> list[BuildSpec]:
    """Return a variant of `release` for each of `environments` that supports it. The first is the baseline."""
    supported = [environment for environment in environments if environment.supports_release(release)]
    labels = [format_label(release, environment.name) for environment in supported]
    return assign_indices(
        release.create_variant(
            name,
            overrides=EnvironmentOverrides(environment=environment),
            baseline_label=labels[0] if name != labels[0] else "",
        )
        for name, environment in zip(labels, supported, strict=True)
    )


def create_interpreter_timeline(environments: Sequence[Environment]) -> list[BuildSpec]:
    """Return a variant for each interpreter, in order. They are labelled by number, since their paths are private."""
    return assign_indices(
        release.create_variant(
            format_label(release, f"environment {number}"), overrides=EnvironmentOverrides(environment=environment)
        )
        for number, environment in enumerate(environments, 1)
        for release in environment.installed_releases
    )
