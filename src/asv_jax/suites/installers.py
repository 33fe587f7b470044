"""Prevents a tracked file from installing packages, which would change the user's Python or the build under test.

Each installer's name resolves to a shim that comes first on PATH. `worker/startup/sitecustomize.py` does the same for
`python -m pip` and for a pip that is named by its path.
"""

import os
from pathlib import Path

INSTALLERS = (
    *("pip", "pip3", *(f"pip3.{minor}" for minor in range(8, 20)), "pipx", "uv", "poetry", "pdm", "pipenv", "pixi"),
    *("conda", "mamba", "micromamba", "apt", "apt-get", "brew", "sudo"),
)
SHIM_SCRIPT = """#!/bin/sh
for argument; do
  case $argument in install | uninstall | add | remove | sync | update | upgrade | create)
    echo "asv-jax skipped this installer command. Add libraries with --with." >&2
    exit 0
  esac
done
PATH=$ASV_JAX_INSTALLER_PATH
exec "${0##*/}" "$@"
"""


def create_shims(directory: Path) -> dict[str, str]:
    """Write the shims to `directory`, and return the environment variables that activate them."""
    directory.mkdir()
    for name in INSTALLERS:
        (directory / name).write_text(SHIM_SCRIPT)
        (directory / name).chmod(0o755)
    search_path = os.pathsep.join(os.get_exec_path())
    return {"PATH": f"{directory}{os.pathsep}{search_path}", "ASV_JAX_INSTALLER_PATH": search_path}
