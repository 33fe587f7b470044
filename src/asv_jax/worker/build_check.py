"""Checks that a process imported the build that its sample is recorded under."""

from __future__ import annotations

import filecmp
import json
import os
import sys
from pathlib import Path

BUILD_VARIABLE = "ASV_JAX_BUILD"  # `startup/sitecustomize.py` reads it too
WRONG_BUILD_PREFIX = "it imported another copy of"  # starts the reason of a skipped sample


def _is_other_code(name: str, path: str, build_directory: str) -> bool:
    """Return whether the module `name`, loaded from `path`, differs from the build's file of that name."""
    if path.startswith(build_directory + os.sep):
        return False
    depth = name.count(".") + 1 + path.endswith("__init__.py")
    installed_path = Path(build_directory, *Path(path).parts[-depth:])
    try:
        return not filecmp.cmp(path, installed_path, shallow=False)
    except OSError:  # such as a test that the library's wheel leaves out
        return "." not in name


def find_import_error() -> str:
    """Return why the imported JAX or library is not the build's, or an empty string if all of them are."""
    module_directories = json.loads(os.environ.get(BUILD_VARIABLE, "{}")).get("modules", {})
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        path = getattr(module, "__dict__", {}).get("__file__") if package in module_directories else None
        # A module that is registered under a second name is checked under its first.
        is_alias = path and module.__name__ != name
        if path and not is_alias and _is_other_code(name, path, module_directories[package]):
            return f"{WRONG_BUILD_PREFIX} {package} than the build's, in which {name} differs"
    return ""
