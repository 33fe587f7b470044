"""Reads environments out of asv's `pythons`, `matrix` and `-E`."""

from pathlib import Path
from typing import Any

from asv import environment as asv_environment

from asv_jax.builds.base import Environment, compute_shell_suffix
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.existing import ExistingEnvironment, merge_environments, parse_interpreter
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.errors import UserError
from asv_jax.suites.extras import reject_conflicting_versions, resolve_requirement
from asv_jax.system.gpus import Gpu


class MatrixEnvironment(asv_environment.Environment):
    """One cell of asv's matrix. asv names it, and `asv_jax.builds` builds it for each release."""

    tool_name = "jax"

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], variables: dict[Any, str]) -> None:
        # asv's own constructor prepares a source build, which there never is.
        self._python, self._requirements, self._tagged_env_vars = python, requirements, variables

    @classmethod
    def matches(cls, python: str) -> bool:
        return True

    def create_pinned(self, gpu: Gpu | None, libraries: list[str]) -> PinnedEnvironment:
        pins = dict(self.requirements)
        extras = [
            name.removeprefix("pip+") + (f"=={version}" if version[:1].isdigit() else version)
            for name, version in pins.items()
        ]
        name = self.name + compute_shell_suffix(self.env_vars)
        return PinnedEnvironment(name, str(self.python), pins, self.env_vars, (*extras, *libraries)).with_gpu(gpu)


def _resolve_libraries(conf: Any, python: str, directory: Path) -> list[str]:
    listed = getattr(conf, "with", [])
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise UserError('In asv.conf.json, write "with" as a list of packages or checkouts, such as ["../mine"].')
    libraries = [resolve_requirement(text.strip(), python, directory) for text in listed]
    reject_conflicting_versions(libraries, listed)
    return libraries


def create_environments(
    conf: Any, specs: list[str] | None, catalogue: Catalogue, gpu: Gpu | None, directory: Path
) -> list[Environment]:
    environments: list[Environment] = []
    existing: dict[Path, ExistingEnvironment] = {}
    for spec in specs or [""]:
        if spec and (python := parse_interpreter(spec)):
            existing[python] = ExistingEnvironment.from_interpreter(python, catalogue)
            continue
        entries = list(asv_environment.get_environments(conf, [spec] if spec else None, verbose=False))
        if not entries or not all(isinstance(entry, MatrixEnvironment) for entry in entries):
            raise UserError(
                f'{spec or conf.environment_type!r} is not an environment of asv-jax. Set "environment_type" to '
                '"jax" in asv.conf.json, and choose with -E jax:3.12 or -E existing.'
            )
        environments += [
            entry.create_pinned(gpu, _resolve_libraries(conf, str(entry.python), directory)) for entry in entries
        ]
    return [*environments, *merge_environments(list(existing.values()))]


def list_matrix_names(conf: Any, specs: list[str]) -> list[str]:
    """Return the names of the matrix environments that `-E` selects, in the order of `specs`."""
    pinned_specs = [spec for spec in specs or [""] if not spec.startswith(("existing", ":same"))]
    cells = (asv_environment.get_environments(conf, [spec] if spec else None, verbose=False) for spec in pinned_specs)
    names = (entry.name + compute_shell_suffix(entry.env_vars) for entries in cells for entry in entries)
    return list(dict.fromkeys(names))


def is_selected(conf: Any, specs: list[str], name: str) -> bool:
    """Whether `-E` selects the results stored under an environment name."""
    if name.startswith("existing-"):
        return not specs or any(spec.partition(":")[0] in ("existing", name) or spec == ":same" for spec in specs)
    pinned_specs = [spec for spec in specs if not spec.startswith(("existing", ":same"))]
    entries = asv_environment.get_environments(conf, pinned_specs, verbose=False) if pinned_specs else []
    return not specs or name in specs or any(entry.name == name for entry in entries)
