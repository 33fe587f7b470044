"""Runs uv and virtualenv, and finds the Python that an environment is made from."""

import errno
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from asv_jax.builds.base import BuildUnavailableError, BuildUnsupportedError, UnresolvedRequirementsError
from asv_jax.builds.index_settings import find_default_index
from asv_jax.errors import UserError
from asv_jax.system.files import get_bytecode_directory, get_cache_directory
from asv_jax.system.redaction import redact_and_truncate, redact_text, redact_urls_and_credentials
from asv_jax.worker import bytecode

MAX_MESSAGE_LENGTH = 700
_PROGRESS_LINE = re.compile(r"(?m)^(Using|Resolved|Building|Downloading|Downloaded) .*$")
_NETWORK_ERROR = re.compile(
    "upload date|network was disabled|package registry|Failed to fetch|Failed to download `|error sending request"
)


def _run_command(*command: str | Path, stdin: str = "", first_index: str = "") -> subprocess.CompletedProcess[str]:
    environ = {key: value for key, value in os.environ.items() if key not in ("UV_EXCLUDE_NEWER", "UV_PYTHON")}
    if index := find_default_index():
        environ["UV_DEFAULT_INDEX"] = index.uv_argument
    if first_index:
        environ["UV_INDEX"] = first_index
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    # Run outside the user's project, whose uv settings and overrides must not apply to these environments.
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=environ, cwd=get_cache_directory()
    )
    if result.returncode and re.search("No space left|quota exceeded|File too large", result.stderr + result.stdout):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(get_cache_directory()))
    return result


def _run_uv_unchecked(*arguments: str | Path, **options: str) -> subprocess.CompletedProcess[str]:
    import uv  # not installed on offline nodes

    return _run_command(uv.find_uv_bin(), "--no-progress", "--color=never", *arguments, **options)


def run_uv(*arguments: str | Path, action: str, stdin: str = "", first_index: str = "") -> str:
    """Run uv and return its stdout. uv has one exit status for every failure, so errors are classified by stderr."""
    result = _run_uv_unchecked(*arguments, stdin=stdin, first_index=first_index)
    if result.returncode == 0:
        return result.stdout
    stderr = redact_urls_and_credentials(" ".join(_PROGRESS_LINE.sub("", result.stderr).split()))
    excerpt = stderr[:MAX_MESSAGE_LENGTH]
    if not _NETWORK_ERROR.search(stderr):
        if "No solution found" in stderr:
            reason = re.sub(r"^.*?(?=Because)", "", stderr)[:MAX_MESSAGE_LENGTH]
            raise UnresolvedRequirementsError(f"Cannot {action}: its requirements conflict. {reason}")
        if "Failed to build" in stderr:
            package = re.search(r"Failed to build `(\w[^`]*)`", stderr)
            error_lines = re.findall(
                r"(?m)^\s*((?:[\w.]*(?:Error|Exception)|error): (?!Failed to build).*)", result.stderr
            )
            problem = f"Cannot {action}: {package[1] if package else 'it'} does not build from its source"
            hint = "Fix that, or choose a version that has a wheel for this Python"
            cause = redact_and_truncate(error_lines[-1] if error_lines else excerpt, MAX_MESSAGE_LENGTH)
            raise BuildUnsupportedError(redact_text(f"{problem} ({cause}). {hint}."))
    raise BuildUnavailableError(
        f"Cannot {action}. Check the network, the package names and the index (UV_DEFAULT_INDEX or PIP_INDEX_URL). "
        f"uv says: {excerpt}"
    )


def resolve_requirements(
    requirements: list[str], options: list[str], action: str, constraints: list[str] | None = None
) -> dict[str, str]:
    """Return the resolved version of each package, or "" for a package from a checkout or a URL."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as constraints_file:
        print(*constraints or [], sep="\n", file=constraints_file, flush=True)
        command = ["pip", "compile", "-", f"--constraint={constraints_file.name}", *options]
        listing = run_uv(*command, action=action, stdin="\n".join(requirements))
    pins = re.findall(r"(?m)^(\w[\w.-]*)(?:==(\S+))?", listing)
    return {canonicalize_name(name): version for name, version in pins}


def compile_bytecode(python: Path, directory: Path) -> None:
    """Precompile `directory`. Workers write no bytecode, so every import would otherwise compile its module again."""
    result = _run_command(python, "-I", "-W", "ignore", bytecode.__file__, directory, get_bytecode_directory())
    if result.returncode:
        raise BuildUnavailableError(f"Bytecode could not be written: {redact_and_truncate(result.stderr.strip(), 300)}")


def create_virtualenv(python: Path, directory: Path) -> None:
    options = ["--no-seed", "--activators=", f"--python={python}"]
    result = _run_command(sys.executable, "-m", "virtualenv", *options, directory)
    if result.returncode:
        cause = redact_and_truncate(result.stderr or result.stdout, 300)
        raise BuildUnavailableError(f"virtualenv could not create {directory}: {cause}")


@cache
def find_python(version: str) -> Path:
    """Return an installed Python of `version`, which may be an inactive pyenv one, or else download one with uv."""

    def find_with_uv() -> Path | None:
        result = _run_uv_unchecked("python", "find", "--system", "--no-project", version)
        return Path(result.stdout.strip()) if result.returncode == 0 else None

    pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser() / "versions"
    inactive = [*pyenv.glob(f"{version}/bin/python"), *sorted(pyenv.glob(f"{version}.*[0-9]/bin/python"))]
    python = find_with_uv() or next(iter(inactive), None)
    if python is None and _run_uv_unchecked("python", "install", "--no-bin", version).returncode == 0:
        python = find_with_uv()
    if python is None:
        raise UserError(
            f"Python {version} is not installed, and uv could not download it. Install it (with pyenv, uv or your "
            'package manager), or list one that you have under "pythons" in asv.conf.json.'
        )
    return python
