"""An environment for each release, with its dependencies pinned to the release date."""

import os
import platform
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from asv_jax.builds import cache, cuda, tools
from asv_jax.builds.base import (
    BuildUnavailableError,
    BuildUnsupportedError,
    EnvironmentOverrides,
    Installation,
    UnresolvedRequirementsError,
    compute_digest,
    inspect_interpreter,
)
from asv_jax.builds.requirements import parse_package_name, parse_requirement
from asv_jax.builds.resolving import EnvironmentRecipe, format_pins, format_upper_bounds
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.system.files import get_cache_directory, write_atomically
from asv_jax.system.gpus import Gpu
from asv_jax.system.redaction import redact_and_truncate

MEMRAY_REQUIREMENT = "memray==1.21.1"
# The `paths` benchmarks measure JAX through these, so a newer version would cause a change point in their history.
TOOL_SETS = {"notebooks": ["ipykernel==6.30.1", "nbconvert==7.16.6", "jupyter-book==1.0.4.post1"]}
MISSING_BUILD_TTL_SECONDS = 86400  # how long to cache that the package index lacks a CUDA build
# Some wheels install these by accident, and users' projects have their own.
STRAY_MODULES = {"benchmarks", "conftest", "docs", "examples", "scripts", "setup", "test", "tests"}
# A library's import name can differ from its package name, so this imports the most likely of its modules.
_IMPORT_LIBRARY_SCRIPT = """
import importlib.metadata as m, sys
name = sys.argv[1].replace("-", "_")
found = {f.parts[0].removesuffix(".py") for f in m.files(name) if f.suffix == ".py"}
found = [n for n in found if n.isidentifier() and n[0] != "_" and n not in ("tests", "test", "docs", "examples")]
for module in sorted(found, key=lambda n: (n.lower() not in name, -len(n)))[:1]:
    __import__(module)
"""


def _locate_modules(environment_directory: Path, requirements: tuple[str, ...]) -> dict[str, str]:
    """Return the directory of each top-level module that JAX or one of `requirements` installed."""
    site_packages = str(next(environment_directory.glob("lib/*/site-packages")))
    searches = (distributions(name=parse_package_name(text), path=[site_packages]) for text in requirements)
    files = (file for matches in searches for distribution in matches for file in distribution.files or [])
    names = {file.parts[0].removesuffix(".py") for file in files if file.parts[1:] in ((), ("__init__.py",))}
    modules = {"jax", "jaxlib", *filter(str.isidentifier, names - STRAY_MODULES)}
    return dict.fromkeys(sorted(modules), site_packages)


@dataclass(frozen=True)
class PinnedEnvironment:
    name: str
    python: str
    pins: dict[str, str] = field(default_factory=dict, hash=False)  # asv's matrix, as it is stored with results
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    extras: tuple[str, ...] = ()  # requirements beyond the release's own
    tool_sets: tuple[str, ...] = ()
    cuda_device: cuda.CudaDevice | None = None
    required_import: str = ""  # a library that has to import, or else the release is skipped
    is_recordable = True

    def __post_init__(self) -> None:
        if "jax" in map(parse_package_name, self.extras):
            raise UserError("jax is the package under test, so it cannot be added or pinned. Name releases instead.")

    def with_requirements(self, requirements: tuple[str, ...]) -> "PinnedEnvironment":
        """Return a copy in which `requirements` replace those for the same packages, whose extras are kept."""
        replacements = {parse_package_name(text): parse_requirement(text) for text in requirements}
        for text in self.extras:
            if parse_package_name(text) in replacements:
                replacements[parse_package_name(text)].extras |= parse_requirement(text).extras
        unchanged = [text for text in self.extras if parse_package_name(text) not in replacements]
        return replace(self, extras=(*unchanged, *map(str, replacements.values())))

    @property
    def installed_releases(self) -> list[BuildSpec]:
        return []

    def with_tool_sets(self, names: tuple[str, ...]) -> "PinnedEnvironment":
        return replace(self, tool_sets=names)

    def with_overrides(self, overrides: EnvironmentOverrides) -> "PinnedEnvironment":
        variables = {**self.variables, **overrides.variables}
        if "XLA_FLAGS" in overrides.variables:  # keep the baseline's flags, so that only the override differs
            baseline_flags = self.variables.get("XLA_FLAGS") or os.environ.get("XLA_FLAGS", "")
            variables["XLA_FLAGS"] = f"{baseline_flags} {overrides.variables['XLA_FLAGS']}".strip()
        environment = self.with_requirements(overrides.requirements)
        return replace(environment, variables=variables, required_import=overrides.required_import)

    def with_gpu(self, gpu: Gpu | None) -> "PinnedEnvironment":
        return replace(self, cuda_device=cuda.CudaDevice.from_gpu(gpu))

    def supports_release(self, release: BuildSpec) -> bool:
        return not release.pythons or ".".join(self.python.split(".")[:2]) in release.pythons

    def _compute_cache_key(self, recipe: EnvironmentRecipe) -> str:
        tool_requirements = [TOOL_SETS[name] for name in self.tool_sets]
        parts = (recipe.requirements, MEMRAY_REQUIREMENT, cuda.CUPY_VERSION, tool_requirements)
        digest = compute_digest((*parts, self.required_import) if self.required_import else parts)
        return f"{recipe.release.version}-py{self.python}-{digest}"

    def _list_recipes(self, release: BuildSpec) -> list[EnvironmentRecipe]:
        """Return the recipes in order of preference. The last is CPU-only."""
        device = self.cuda_device
        majors = device.cuda_majors if device and not device.find_incompatibility(release) else []
        return [EnvironmentRecipe(release, self.python, major, self.extras) for major in (*majors, None)]

    def _get_missing_marker(self, recipe: EnvironmentRecipe) -> Path:
        """Return the file whose modification time is when the index last lacked this CUDA build."""
        return get_cache_directory() / "absent" / self._compute_cache_key(recipe)

    def _is_available(self, recipe: EnvironmentRecipe) -> bool:
        missing_marker = self._get_missing_marker(recipe)
        if not recipe.cuda_major or cache.is_built(self._compute_cache_key(recipe)):
            return True
        if missing_marker.exists() and time.time() - missing_marker.stat().st_mtime < MISSING_BUILD_TTL_SECONDS:
            return False
        try:
            recipe.resolve_versions([f"--python={tools.find_python(self.python)}"])
        except UnresolvedRequirementsError:
            write_atomically(missing_marker, "")
            return False
        except BuildUnavailableError:
            if missing_marker.exists():  # a compute node has no network, so it uses the expired result
                return False
            raise
        return True

    def select_recipe(self, release: BuildSpec) -> EnvironmentRecipe:
        """Return the recipe for the newest CUDA that both the GPU and the index support, or else the CPU recipe."""
        return next(filter(self._is_available, self._list_recipes(release)))

    def get_cache_key(self, release: BuildSpec) -> str:
        return self._compute_cache_key(self.select_recipe(release))

    def is_built(self, release: BuildSpec) -> bool:
        """Return whether the environment of `release` is cached, without querying the package index."""
        candidates = (recipe for recipe in self._list_recipes(release) if not self._get_missing_marker(recipe).exists())
        return cache.is_built(self._compute_cache_key(next(candidates)))

    def get_gpu_unavailable_reason(self, recipe: EnvironmentRecipe) -> str:
        if recipe.cuda_major or not self.cuda_device:
            return ""
        majors = " or ".join(map(str, sorted(self.cuda_device.cuda_majors)))
        missing_reason = (
            f"the package index has no CUDA {majors} build of {recipe.title} that installs on {platform.machine()}"
        )
        return self.cuda_device.find_incompatibility(recipe.release) or missing_reason

    @contextmanager
    def lease_installation(self, release: BuildSpec) -> Iterator[Installation]:
        if not self.supports_release(release):
            raise BuildUnsupportedError(
                f"{release.name} runs on Python {', '.join(release.pythons)}, not {self.python}."
            )
        recipe = self.select_recipe(release)
        key = self._compute_cache_key(recipe)
        with cache.lease_environment(key, partial(self._build_environment, recipe)) as (directory, metadata):
            if metadata.get("import_error"):
                raise BuildUnsupportedError(
                    f"It cannot be imported with JAX {release.version}: {metadata['import_error']}"
                )
            yield Installation(
                directory / "bin/python",
                self.python,
                metadata["packages"],
                recipe.cuda_major,
                gpu_unavailable_reason=self.get_gpu_unavailable_reason(recipe),
                cuda_libraries=tuple(sorted(directory.glob("lib/*/site-packages/nvidia/*/lib"))),
                module_directories=_locate_modules(directory, self.extras),
            )

    def _build_environment(self, recipe: EnvironmentRecipe, directory: Path) -> dict[str, Any]:
        base_python = tools.find_python(self.python)
        log_message(f"Installing {recipe.title} for Python {self.python}")
        tools.create_virtualenv(base_python, directory)
        python = directory / "bin/python"

        def install_packages(requirements: list[str], constraints: list[str], action: str = recipe.action) -> None:
            options = [f"--python={python}", *recipe.only_binary_options, "--constraint=-"]
            tools.run_uv("pip", "install", *options, *requirements, action=action, stdin="\n".join(constraints))

        versions = recipe.resolve_versions([f"--python={python}"])
        install_packages(recipe.requirements, format_pins(versions))
        if tool_requirements := [requirement for name in self.tool_sets for requirement in TOOL_SETS[name]]:
            install_packages(tool_requirements, format_pins(versions), f"add tools to {recipe.title}")
        if cupy := cuda.get_cupy_requirements(recipe.cuda_major, inspect_interpreter(python).packages["numpy"]):
            try:
                # JAX is required again, so that the shared CUDA libraries satisfy both packages.
                install_packages(
                    [*cupy, recipe.requirements[0]], format_upper_bounds(versions), f"add CuPy to {recipe.title}"
                )
            except UnresolvedRequirementsError as conflict:
                log_message(f"{conflict} CuPy's cases will be skipped.")
        install_packages(["--no-deps", MEMRAY_REQUIREMENT], [])  # its dependencies serve only its reports
        tools.compile_bytecode(python, directory / "lib")
        return {"packages": inspect_interpreter(python).packages, "import_error": self._find_import_error(python)}

    def _find_import_error(self, python: Path) -> str:
        if not self.required_import:
            return ""
        command: list[str | Path] = [python, "-I", "-c", _IMPORT_LIBRARY_SCRIPT, self.required_import]
        result = subprocess.run(command, capture_output=True, text=True)
        last_line = (result.stderr.strip() or "it crashed").splitlines()[-1]
        return redact_and_truncate(last_line, 300) if result.returncode else ""
