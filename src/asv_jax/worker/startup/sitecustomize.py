"""Runs at the start of every interpreter below a worker, before the script's directory is put on `sys.path`.

A tracked file may start any Python of the user's, so this module needs only the standard library.
"""

import json
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

# `os.path` is used throughout, since importing pathlib would add to the time of every script.
# ruff: noqa: PTH119, PTH120


def _skip_pip_install() -> None:
    """Exit with status 0 if this interpreter was started to run `pip install` or `pip uninstall`."""
    arguments = getattr(sys, "orig_argv", [])[1:]
    runs_pip = any(os.path.basename(argument).rstrip("0123456789.") in ("pip", "-mpip") for argument in arguments)
    if runs_pip and {"install", "uninstall"}.intersection(arguments):
        os.write(2, b"asv-jax skipped this installer command. Add libraries with --with.\n")
        os._exit(0)


class _BuildFinder:
    """Imports the build's own modules from the build, even for a file that lies in a checkout of one of them."""

    def __init__(self, module_directories: "dict[str, str]") -> None:
        self._module_directories = module_directories

    def find_spec(self, name: str, *_: Any) -> Any:
        directory = self._module_directories.get(name)
        return PathFinder.find_spec(name, [directory]) if directory else None


def _pin_build_modules() -> None:
    build = json.loads(os.environ.get("ASV_JAX_BUILD", "{}"))
    if build.get("python") == sys.executable:
        # A file inside a library's package can be imported only as part of its own copy of that package.
        enclosing_package = os.environ.get("ASV_JAX_ENCLOSING_PACKAGE")
        pinned = {name: path for name, path in build["modules"].items() if name != enclosing_package}
        sys.meta_path.insert(0, _BuildFinder(pinned))


def _run_next_sitecustomize() -> None:
    """Python imports only the first module of this name, so any other has to be run from here."""
    spec: Any = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != os.path.dirname(__file__)])
    if spec:
        exec(spec.loader.get_code("sitecustomize"), {"__name__": "sitecustomize", "__file__": spec.origin})


if "ASV_JAX_INSTALLER_PATH" in os.environ:
    _skip_pip_install()
_pin_build_modules()
_run_next_sitecustomize()
if "ASV_JAX_SCRIPT_DESCRIPTORS" in os.environ:
    from asv_jax.worker.file_types import script_hooks

    script_hooks.install_hooks()
