"""The `Environment` protocol, and the types that its implementations share."""

import hashlib
import json
import os
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from packaging.utils import canonicalize_name

from asv_jax.errors import UserError
from asv_jax.system.redaction import redact_and_truncate

if TYPE_CHECKING:
    from asv_jax.builds.spec import BuildSpec

# These variables select a device or a compilation cache, so the worker overrides them.
OVERRIDDEN_VARIABLE_PREFIXES = (
    "JAX_PLATFORM",
    "JAX_COMPILATION_CACHE",
    "JAX_PERSISTENT_CACHE",
    "JAX_ENABLE_COMPILATION_CACHE",
)

# Variables other than JAX_* that affect measurements.
_PERFORMANCE_VARIABLES = ("XLA_FLAGS", "XLA_PYTHON_CLIENT_ALLOCATOR", "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING")

_LIST_PACKAGES_SCRIPT = """
import importlib.metadata as m, importlib.util, json, os, sys
distributions = [(d.name, d.version, 'dir_info' in (d.read_text('direct_url.json') or '')
          or 'vcs_info' in (d.read_text('direct_url.json') or '')) for d in m.distributions() if d.name]
specs = {name: importlib.util.find_spec(name) for name in ('jax', 'jaxlib')}
directories = {name: os.path.dirname(os.path.dirname(s.origin)) for name, s in specs.items() if s and s.origin}
print(json.dumps(['%d.%d' % sys.version_info[:2], distributions[::-1], directories]))
"""


class BuildUnavailableError(UserError):
    """A release could not be installed or started. That says nothing about its speed, so nothing is stored."""


class BuildUnsupportedError(BuildUnavailableError):
    """A release can never be installed as requested. It is reported as skipped, not as failed."""


class UnresolvedRequirementsError(BuildUnsupportedError):
    """No set of versions meets a build's requirements."""


@dataclass(frozen=True)
class Installation:
    python: Path
    python_version: str
    packages: dict[str, str]  # a package built from a checkout has "+source" after its version
    cuda_major: int | None = None
    gpu_unavailable_reason: str = ""  # why this environment cannot use the machine's GPU
    cuda_libraries: tuple[Path, ...] = ()  # directories of the CUDA libraries in this environment
    python_path: str = ""
    overlay_directory: str = ""  # a directory with another JAX or jaxlib, prepended to `sys.path`
    # For JAX and each library that the user named, by top-level module: the directory to import it from.
    module_directories: dict[str, str] = field(default_factory=dict)

    @property
    def library_path_variables(self) -> dict[str, str]:
        """LD_LIBRARY_PATH with `cuda_libraries` first, so that a `module load cuda` does not shadow them."""
        inherited = os.environ.get("LD_LIBRARY_PATH")
        return {"LD_LIBRARY_PATH": os.pathsep.join([*map(str, self.cuda_libraries), inherited])} if inherited else {}


class Environment(Protocol):
    """One environment name in asv's sense: the same recipe applied to each release."""

    @property
    def name(self) -> str: ...
    @property
    def python(self) -> str: ...
    @property
    def pins(self) -> dict[str, str]: ...
    @property
    def variables(self) -> dict[str, str]: ...
    @property
    def tool_sets(self) -> tuple[str, ...]: ...
    @property
    def installed_releases(self) -> "list[BuildSpec]":
        """The releases in the user's own interpreters. Empty for an environment that installs releases on demand."""

    @property
    def is_recordable(self) -> bool:
        """Whether its results can join the release history."""

    def with_tool_sets(self, names: tuple[str, ...]) -> "Environment": ...
    def with_overrides(self, overrides: "EnvironmentOverrides") -> "Environment": ...
    def supports_release(self, release: "BuildSpec") -> bool: ...
    def lease_installation(self, release: "BuildSpec") -> AbstractContextManager[Installation]: ...


@dataclass(frozen=True)
class EnvironmentOverrides:
    """How a variant's environment differs from the run's own."""

    requirements: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    required_import: str = ""  # a library without which the build is skipped
    environment: Environment | None = None  # replaces the run's own

    def apply_to(self, environment: Environment) -> Environment:
        if self.environment:
            return self.environment.with_tool_sets(environment.tool_sets)
        return environment.with_overrides(self) if self.requirements or self.variables else environment


def inspect_interpreter(python: Path, python_path: str = "") -> Installation:
    # The working directory may contain a checkout's metadata, so it is excluded from `sys.path`.
    environ = {**os.environ, "PYTHONSAFEPATH": "1", "PYTHONPATH": python_path}
    result = subprocess.run([python, "-c", _LIST_PACKAGES_SCRIPT], capture_output=True, text=True, env=environ)
    if result.returncode or not result.stdout.strip():
        cause = redact_and_truncate(result.stderr.strip(), 300)
        raise BuildUnavailableError(f"{python} does not run as a Python interpreter. {cause}")
    python_version, distributions, module_directories = json.loads(result.stdout.splitlines()[-1])
    packages = {
        str(canonicalize_name(name)): version + "+source" * from_source for name, version, from_source in distributions
    }
    packages = dict(sorted(packages.items()))
    return Installation(
        python, python_version, packages, python_path=python_path, module_directories=module_directories
    )


def compute_digest(*parts: object, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def compute_shell_suffix(variables: dict[str, str]) -> str:
    """Return an environment name suffix for JAX settings exported in the shell, since they affect measurements."""
    settings = {
        name: value
        for name, value in os.environ.items()
        if value
        and (name in _PERFORMANCE_VARIABLES or name.startswith("JAX_"))
        and not name.startswith((*OVERRIDDEN_VARIABLE_PREFIXES, "JAX_TRACEBACK"))
        and name not in variables
    }
    return f"-shell{compute_digest(settings, length=6)}" if settings else ""
