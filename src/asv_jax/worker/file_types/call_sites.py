"""Names for the functions that a script calls, which must be the same on every build."""

from __future__ import annotations

import functools
import linecache
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_PACKAGE_DIRECTORY = str(Path(__file__).parent)
_LIBRARY_PREFIXES = (sys.prefix + "/", sys.base_prefix + "/lib", _PACKAGE_DIRECTORY, "<")
NAME_ATTRIBUTE = "_asv_jax_name"  # set on a transformed function


class CallSite(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


def get_caller_frame() -> FrameType:
    """Return the innermost frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame = frame.f_back
    return frame


def is_jax_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "jax"


def is_user_frame(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARY_PREFIXES)


def find_call_site(frame: FrameType) -> CallSite:
    """Return the innermost line of the user's code. A library's line numbers change between releases."""
    while frame.f_back and not is_user_frame(frame):
        frame = frame.f_back
    return CallSite(frame.f_code.co_filename, frame.f_lineno)


def get_name(function: Any) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__qualname__"):
        function = function.func
    name = getattr(function, NAME_ATTRIBUTE, None) or getattr(function, "__qualname__", None) or type(function).__name__
    return re.sub(r"[\w.<>]*<locals>\.", "", str(name))


def name_lambda(name: str, site: CallSite) -> str:
    """Name a lambda after the variable that it is assigned to, or else after `site`."""
    if "<lambda>" not in name:
        return name
    assignment = re.match(r"\s*([\w.]+) *= *[^=]", linecache.getline(*site))
    return assignment[1] if assignment else f"{name.replace('<lambda>', 'lambda')} at {site}"
