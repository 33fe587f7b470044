"""Resolves the version of each package in a release's environment.

The versions are those of the release date. The catalogue records them for known releases. For other releases, and
with a user's own libraries, they are resolved from the index's upload times.
"""

from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement

from asv_jax.builds import cuda, index, recorded_versions, tools
from asv_jax.builds.base import BuildUnavailableError, UnresolvedRequirementsError
from asv_jax.builds.date_cutoff import NO_CUTOFF, UPLOAD_GRACE_PERIOD, DateCutoff, relax_cutoff
from asv_jax.builds.recorded_versions import Versions
from asv_jax.builds.requirements import is_pinned, parse_package_name, parse_requirement
from asv_jax.builds.spec import BuildSpec

NO_UPLOAD_TIMES = "the package index gives no upload times"


def format_pins(versions: Versions) -> list[str]:
    """Return a `name==version` pin for each package, except those from a checkout, which no index has."""
    return [f"{name}=={version}" for name, version in versions.items() if version and "+" not in version]


def format_upper_bounds(versions: Versions) -> list[str]:
    """Like `format_pins`, but NVIDIA's libraries may be older, to match another architecture or CuPy's toolkit."""
    return [pin.replace("==", "<=") if pin.startswith("nvidia-") else pin for pin in format_pins(versions)]


@dataclass(frozen=True)
class EnvironmentRecipe:
    release: BuildSpec
    python: str
    cuda_major: int | None = None
    extras: tuple[str, ...] = ()  # requirements beyond the release's own

    @property
    def requirements(self) -> list[str]:
        has_jaxlib = any(text.startswith("jaxlib") for text in self.extras)
        extra = f"[cuda{self.cuda_major}]" if self.cuda_major else "" if has_jaxlib else "[cpu]"
        # Numba precedes NumPy, so that the resolver prefers the newest Numba and downgrades NumPy if necessary.
        return [f"jax{extra}=={self.release.version}", "numba>=0.59", "numpy", "scipy", *self.extras]

    @property
    def _constrained_extras(self) -> list[Requirement]:
        return [extra for extra in map(parse_requirement, self.extras) if extra.url or extra.specifier]

    @property
    def title(self) -> str:
        libraries = ", ".join(f"{requirement.name}{requirement.specifier}" for requirement in self._constrained_extras)
        return f"JAX {self.release.version}" + (f" with {libraries}" if 0 < len(self._constrained_extras) <= 3 else "")

    @property
    def action(self) -> str:
        return f"install {self.title}"

    @property
    def only_binary_options(self) -> list[str]:
        """Where NVIDIA has no wheel, the index has a placeholder that only fails to build."""
        nvidia_packages = recorded_versions.list_nvidia_packages() if self.cuda_major else []
        return [f"--only-binary={name}" for name in ("numpy", "scipy", "numba", "llvmlite", *nvidia_packages)]

    def resolve_versions(self, target_options: list[str]) -> Versions:
        """`target_options` are uv's options that select a Python and, optionally, another platform."""
        options = [*target_options, *self.only_binary_options]
        recorded = recorded_versions.read_recorded_versions(self.release, self.python, self.cuda_major)
        if recorded and not self.extras:
            with suppress(UnresolvedRequirementsError):  # another platform may lack one of them
                return self._run_resolver(options, format_upper_bounds(recorded))
        try:
            return self.resolve_at_release_date(target_options)
        except BuildUnavailableError:
            if not index.lacks_upload_times():
                raise
        return self._resolve_without_dates(options, recorded)

    def resolve_at_release_date(self, target_options: list[str]) -> Versions:
        # A plugin's version follows from the release, and some were published over a week after it.
        exempt = [parse_package_name(text) for text in self.extras if is_pinned(parse_requirement(text))]
        exempt += cuda.get_plugin_packages(self.cuda_major) if self.cuda_major else []
        cutoff = DateCutoff(self.release.published_at + UPLOAD_GRACE_PERIOD, dict.fromkeys(exempt, NO_CUTOFF))
        options = [*target_options, *self.only_binary_options]
        with suppress(UnresolvedRequirementsError):
            return self._run_resolver([*options, *cutoff.options])
        if self._cudnn_constraints:
            self._run_resolver(options, self._cudnn_constraints)  # fails fast if no cutoff would resolve
        relaxed = relax_cutoff(cutoff, self.requirements, self._constrained_extras, options, self.action)
        return self._run_resolver([*options, *relaxed.options], self._cudnn_constraints)

    @property
    def _cudnn_constraints(self) -> list[str]:
        """A plugin loads one major version of cuDNN, which some early plugins do not declare."""
        name = f"nvidia-cudnn-cu{self.cuda_major}"
        recorded = recorded_versions.read_recorded_versions(self.release, self.python, self.cuda_major) or {}
        return [f"{name}=={recorded[name].partition('.')[0]}.*"] if name in recorded else []

    def _resolve_without_dates(self, options: list[str], recorded: Versions | None) -> Versions:
        if unpinned := [parse_package_name(text) for text in self.extras if not is_pinned(parse_requirement(text))]:
            raise BuildUnavailableError(
                f"Cannot {self.action}: {NO_UPLOAD_TIMES}, so the version of {', '.join(unpinned)} for that "
                f"release is unknown. Name one, as in {unpinned[0]}==VERSION."
            )
        if recorded and self.extras:
            requested = set(map(parse_package_name, self.extras))
            other_versions = {name: version for name, version in recorded.items() if name not in requested}
            return self._run_resolver(options, format_upper_bounds(other_versions))
        if self.cuda_major:
            raise UnresolvedRequirementsError(
                f"Cannot {self.action}: {NO_UPLOAD_TIMES}, and no recorded CUDA {self.cuda_major} build resolves."
            )
        if not recorded:
            raise BuildUnavailableError(
                f"Cannot {self.action}: {NO_UPLOAD_TIMES}, and this asv-jax records no versions for that release on "
                f"Python {self.python}. Upgrade asv-jax, or install JAX yourself and use -E existing."
            )
        raise BuildUnavailableError(
            f"Cannot {self.action}: {NO_UPLOAD_TIMES}, and for this machine it lacks one of "
            f"{' '.join(format_pins(recorded))}. Have it added, or install JAX yourself and use -E existing."
        )

    def _run_resolver(self, options: list[str], constraints: list[str] | None = None) -> Versions:
        versions = tools.resolve_requirements(self.requirements, options, self.action, constraints)
        # uv ignores an extra that a release does not define.
        if self.cuda_major and cuda.get_plugin_packages(self.cuda_major)[0] not in versions:
            raise UnresolvedRequirementsError(f"Cannot {self.action}: it has no build for CUDA {self.cuda_major}.")
        return versions
