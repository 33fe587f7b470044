"""A user's file or directory, analysed without running it."""

import hashlib
import json
import os
import re
import subprocess
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import json5

import asv_jax
from asv_jax.builds.base import compute_digest, compute_shell_suffix
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.builds.tools import find_python
from asv_jax.errors import UserError
from asv_jax.suites import extras
from asv_jax.suites.file_types import FILE_TYPES, FileType
from asv_jax.system.credentials import find_secret_arguments, is_secret, register_secrets
from asv_jax.system.files import get_cache_directory
from asv_jax.system.redaction import redact_and_truncate
from asv_jax.worker.source import may_wait

MAX_FILE_BYTES = 10_000_000
MAX_NOTEBOOK_BYTES = 200_000_000  # a notebook embeds its images
MAX_PYTHON_FILE_COUNT = 2000  # in one directory tree


def _run_parser(python: str, **request: Any) -> dict[str, Any]:
    """Parse with the Python that will run the file, whose syntax may be newer than the host's."""
    command = [str(find_python(python)), "-S", "-B", "-m", "asv_jax.worker.survey"]
    environ = {**os.environ, "PYTHONPATH": str(Path(asv_jax.__file__).parents[1]), "PYTHONSAFEPATH": "1"}
    process = subprocess.run(
        command, input=json.dumps(request, default=str), env=environ, text=True, capture_output=True
    )
    if process.returncode or not process.stdout.strip():
        last_line = (process.stderr.strip() or f"it exited with status {process.returncode}").splitlines()[-1]
        cause = redact_and_truncate(last_line)
        raise UserError(f"Python {python} ({command[0]}) does not run: {cause}. Repair it, or choose another --python.")
    response: dict[str, Any] = json.loads(process.stdout.splitlines()[-1])  # a wrapper script may print a banner first
    if "error" in response:
        raise UserError(f"{response['error']}. Correct it, so that it parses as Python {python}.")
    return response


def _parse_file(python: str, path: Path, root: Path) -> dict[str, Any]:
    """Also register the credentials in the code, so that they are redacted from its output and errors."""
    response = _run_parser(python, path=path, root=root, name="")
    register_secrets(value for key, value in response.pop("named_strings", []) if is_secret(key, value))
    return response


def slice_source(python: str, path: Path, root: Path, entry_points: list[str]) -> dict[str, Any]:
    """Return the `statements` of `path`, and the `helpers` beside it, that `entry_points` or else the script need."""
    _parse_file(python, path, root)
    return _run_parser(python, path=path, root=root, entry_points=entry_points)


def _compute_content_version(*files: Path) -> str:
    """Hash the contents of `files`. A single Python module is versioned by its syntax tree instead."""
    return compute_digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def _find_python_files(directory: Path) -> list[Path]:
    paths: list[Path] = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        paths += [Path(parent, name) for name in names if name.endswith(".py")]
        if len(paths) > MAX_PYTHON_FILE_COUNT:
            raise UserError(
                f"{directory} holds over {MAX_PYTHON_FILE_COUNT} Python files. Name the directory with the benchmarks."
            )
    return sorted(paths)


def read_asv_config(config_path: Path) -> dict[str, Any]:
    try:
        return dict(json5.loads(config_path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError):
        raise UserError(
            f"{config_path} is not valid JSON. Correct it, or name the directory with the benchmarks."
        ) from None


def find_asv_suite(config_path: Path) -> Path:
    return config_path.parent / str(read_asv_config(config_path).get("benchmark_dir", "benchmarks"))


def _read_directory(path: Path, python: str) -> dict[str, Any]:
    files = _find_python_files(path)
    response = _run_parser(python, files=files)
    tests = [str(Path(file).relative_to(path)) for file in response["tests"]]
    file_types = [name for name in ("asv", "pytest") if name in response["forms"]]
    return {
        "forms": file_types,
        "tests": tests,
        "may_wait": response["may_wait"],
        "version": _compute_content_version(*files),
    }


def _read_notebook(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"]
        sources = [cell.get("source", cell) for cell in cells]
        has_waiting_code = any(may_wait("".join(source)) for source in sources)
        return {"forms": ["notebook"], "version": compute_digest(sources), "may_wait": has_waiting_code}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path.name} is not a whole notebook. Open it in Jupyter, and save it again.") from None


def _read_source(path: Path, python: str) -> dict[str, Any]:
    if path.is_dir():
        return _read_directory(path, python)
    is_notebook = path.suffix.lower() == ".ipynb"
    if path.stat().st_size > (max_bytes := MAX_NOTEBOOK_BYTES if is_notebook else MAX_FILE_BYTES):
        raise UserError(f"{path.name} is over {max_bytes // 10**6} MB. Move its data into a file beside it.")
    if is_notebook:
        return _read_notebook(path)
    return {"version": _compute_content_version(path), **_parse_file(python, path, path.parent)}


@dataclass(frozen=True)
class FileOptions:
    """The command-line options for a user's file."""

    python: str
    libraries: list[str] = field(default_factory=list)
    shared_paths: list[Path] = field(default_factory=list)  # paths that the file may access directly
    device: str = "cpu"
    timeout_seconds: float = 60
    arguments: list[str] = field(default_factory=list)
    file_type_name: str | None = None
    patterns: list[str] | None = None  # of the cases to measure


@dataclass(frozen=True)
class UserFile:
    path: Path
    file_type: FileType
    source: dict[str, Any]
    environment: PinnedEnvironment
    options: FileOptions

    @classmethod
    def from_path(cls, path: Path, options: FileOptions) -> "UserFile":
        if not path.exists():
            raise UserError(f"There is no file {path}. Give the path of a Python file, a notebook or a directory.")
        for missing in (shared_path for shared_path in options.shared_paths if not shared_path.exists()):
            raise UserError(f"--share {missing}: there is no such file or directory.")
        if options.file_type_name and options.file_type_name.lower() not in FILE_TYPES:
            raise UserError(f"There is no form {options.file_type_name!r}. Choose from: {', '.join(FILE_TYPES)}.")
        if (path / "asv.conf.json").is_file() and options.file_type_name in (None, "asv"):
            path = find_asv_suite(path / "asv.conf.json")
        path, python = path.resolve(), options.python
        register_secrets(find_secret_arguments(options.arguments))
        source = _read_source(path, python)
        file_type_name = (options.file_type_name or "").lower() or next(iter(source["forms"]), "")
        if path.is_dir() and file_type_name not in ("asv", "pytest"):
            raise UserError(f"{path} holds no asv benchmarks and no pytest tests. Name one of its files.")
        requirements = extras.collect_requirements(path, options.libraries, python)
        requirements_suffix = f"-with{compute_digest(requirements, length=6)}" if requirements else ""
        name = f"jax-py{python}{requirements_suffix}{compute_shell_suffix({})}"
        environment = PinnedEnvironment(name, python, extras=requirements)
        return cls(path, FILE_TYPES[file_type_name], source, environment, options)

    @property
    def stem(self) -> str:
        ascii_stem = unicodedata.normalize("NFKD", self.path.stem).encode("ascii", "ignore").decode()
        return re.sub(r"\W+", "_", ascii_stem).strip("_") or "file"

    @property
    def version(self) -> str:
        return compute_digest(self.source["version"], self.file_type.name, self.options.arguments)

    @property
    def last_run_directory(self) -> Path:
        """The directory for the results of this file's last run from the current working directory."""
        return get_cache_directory() / "tracked" / f"{self.stem}-{compute_digest(str(self.path), str(Path.cwd()))}"
