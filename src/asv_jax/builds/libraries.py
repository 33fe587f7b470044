"""Timelines with a fixed JAX release: variations of that release, and the releases of a library."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name
from packaging.version import Version

from asv_jax.builds import index
from asv_jax.builds.base import EnvironmentOverrides
from asv_jax.builds.requirements import parse_requirement
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import assign_indices
from asv_jax.errors import UserError
from asv_jax.system.redaction import redact_text

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*) *=(?!=) *(.*)", re.DOTALL)
_HARNESS_PACKAGES = ("asv-runner", "memray", "numba", "llvmlite")  # in every build, for measurement and comparison
_JAX_PACKAGE = re.compile(r"jax|jaxlib|jax-cuda\d+-.*")


def is_under_test(package: str) -> bool:
    return bool(_JAX_PACKAGE.fullmatch(canonicalize_name(package)))


def is_library(package: str) -> bool:
    return not is_under_test(package) and package not in _HARNESS_PACKAGES and not package.startswith("nvidia-")


def parse_overrides(text: str) -> EnvironmentOverrides:
    """Parse `NAME=VALUE`, an XLA flag, or a requirement."""
    text = text.strip()
    if text.startswith("--xla"):
        return EnvironmentOverrides(variables={"XLA_FLAGS": text})
    if assignment := _ASSIGNMENT.fullmatch(text):
        name, value = assignment.groups()
        if name.upper().startswith(("XLA_", "JAX_")):
            name = name.upper()
        elif name.islower() and value[:1].isdigit():
            raise UserError(f"--try {text}: pin a version with ==, as in {name}=={value}.")
        if name.startswith("JAX_PLATFORM"):
            raise UserError(f"--try {name} would have no effect, since --device chooses the platform. Use that.")
        return EnvironmentOverrides(variables={name: value})
    requirement = parse_requirement(text)
    if canonicalize_name(requirement.name) == "jax":
        raise UserError(f"--try {text} would change the release under test. Name both releases instead.")
    return EnvironmentOverrides(requirements=(str(requirement),))


def create_try_timeline(timeline: list[BuildSpec], variations: dict[str, EnvironmentOverrides]) -> list[BuildSpec]:
    """Return `timeline`, followed by each of its builds with each of `variations`, labelled by the variation's key."""
    names = [redact_text(name) for name in variations]
    names = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
    variants = [
        baseline.create_variant(f"{baseline.label} with {name}", baseline_label=baseline.label, overrides=overrides)
        for baseline in timeline
        for name, overrides in zip(names, variations.values(), strict=True)
    ]
    return assign_indices([*timeline, *variants])


def create_library_timeline(release: BuildSpec, library: str, versions: Iterable[Version]) -> list[BuildSpec]:
    """`library` may have extras, as `flax[all]` has."""
    name = canonicalize_name(parse_requirement(library).name)
    return assign_indices(
        release.create_variant(
            f"{name} {version}", overrides=EnvironmentOverrides((f"{library}=={version}",), required_import=name)
        )
        for version in versions
    )


def list_library_versions(name: str) -> list[Version]:
    return sorted(version for version in index.fetch_uploads(name) if not version.is_prerelease)


def create_sweep_timeline(release: BuildSpec, text: str) -> list[BuildSpec]:
    """Return `release` with each library version that the requirement `text` allows, oldest first."""
    requirement = parse_requirement(text)
    if is_under_test(requirement.name):
        raise UserError(f"--sweep keeps JAX fixed. To measure its releases, name a range, as in {release.name}..")
    available = list_library_versions(requirement.name)
    if not available:
        raise UserError(f"The package index has no releases of {requirement.name}. Check its name.")
    versions = list(requirement.specifier.filter(available))
    if len(versions) < 2:
        raise UserError(
            f"--sweep {text} matches fewer than two releases. {requirement.name} has {available[0]} to {available[-1]}."
        )
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return create_library_timeline(release, requirement.name + extras, versions)
