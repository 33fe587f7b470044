"""The tools that run users' benchmarks. Each set is installed once and shared by all releases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asv_jax.builds import cache, tools
from asv_jax.builds.base import compute_digest, inspect_interpreter
from asv_jax.errors import log_message


@contextmanager
def lease_tools(requirements: tuple[str, ...], python: str) -> Iterator[str]:
    """Yield the directory to add to a worker's `sys.path`, or "" if `requirements` is empty."""

    def build_environment(directory: Path) -> dict[str, Any]:
        log_message(f"Installing {', '.join(requirements)}")
        tools.create_virtualenv(tools.find_python(python), directory)
        options = [f"--python={directory / 'bin/python'}", "--compile-bytecode", "--only-binary=:all:"]
        tools.run_uv("pip", "install", *options, *requirements, action=f"install {requirements[0]}")
        return {"packages": inspect_interpreter(directory / "bin/python").packages}

    if not requirements:
        yield ""
        return
    key = f"tools-py{python}-{compute_digest(requirements)}"
    with cache.lease_environment(key, build_environment) as (directory, _):
        yield str(next(directory.glob("lib/*/site-packages")))
