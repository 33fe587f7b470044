"""Kills the processes that a task leaves running, including those that detached into a session of their own.

This needs Linux. On other systems the host finds them by their environment, when it stops the worker.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from asv_jax.worker.libc import call_libc

_SET_CHILD_SUBREAPER = 36  # an option of prctl


def adopt_orphans() -> None:
    """Make this process the parent of each descendant whose own parent exits. A fork does not inherit that."""
    if sys.platform == "linux":
        with suppress(OSError):
            call_libc("prctl", _SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _list_children() -> list[int]:
    children = []
    for status_path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            # The line is "PID (NAME) STATE PARENT ...", and NAME may hold any character.
            if int(status_path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(status_path.parent.name))
    return children


def _kill_child(pid: int) -> bool:
    """Return whether the child was killed, which fails if it has changed its user ID."""
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:
        return False
    os.waitpid(pid, 0)
    return True


def kill_descendants() -> None:
    """Kill children until none is left, since the children of each killed process are reparented to this one."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises if there is no child, so most tasks skip the search of /proc
            if not sum(map(_kill_child, _list_children())):
                return
