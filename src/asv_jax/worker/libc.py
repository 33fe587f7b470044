"""Calls into the C library, for system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os
from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: Any) -> int:
    """Return the result of `function`, or raise OSError with its errno if the result is negative."""
    result: int = getattr(_LIBC, function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
