"""Denies a process and its children all writes below some paths: with Landlock on Linux, and Seatbelt on macOS."""

from __future__ import annotations

import ctypes
import json
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asv_jax.worker.libc import call_libc

# Linux gives these system calls the same numbers on x86-64 and aarch64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38  # an option of prctl, which Landlock requires

# LANDLOCK_ACCESS_FS_WRITE_FILE and _TRUNCATE. The second needs Linux 6.2, and an older kernel rejects the ruleset.
_FILE_RIGHTS = 1 << 1 | 1 << 14
# Bits 4 to 13 remove, make and reparent a directory's entries.
_DIRECTORY_RIGHTS = _FILE_RIGHTS | sum(1 << bit for bit in range(4, 14))


def _iterate_complement(denied_paths: list[Path]) -> Iterator[Path]:
    """Yield the largest trees that hold none of `denied_paths`, since a Landlock rule can only allow."""
    denied = set(denied_paths)
    ancestors = {parent for path in denied for parent in path.parents}
    for directory in ancestors:
        if denied.isdisjoint((directory, *directory.parents)):
            with suppress(OSError):
                yield from set(directory.iterdir()) - ancestors - denied


def _allow_tree(ruleset: int, path: Path) -> None:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        rights = _DIRECTORY_RIGHTS if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _FILE_RIGHTS
        call_libc("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _apply_landlock(denied_paths: list[Path], allowed_paths: list[Path]) -> None:
    attributes = struct.pack("=Q", _DIRECTORY_RIGHTS)
    ruleset = call_libc("syscall", _CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    for path in (*_iterate_complement(denied_paths), *allowed_paths):
        with suppress(OSError):  # a path that cannot be opened stays denied
            _allow_tree(ruleset, path)
    call_libc("prctl", _SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call_libc("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _apply_seatbelt(denied_paths: list[Path], allowed_paths: list[Path]) -> None:
    """In a Seatbelt profile, the last rule that matches a path decides."""
    rules = [
        f"({action} file-write* (subpath {json.dumps(str(path), ensure_ascii=False)}))"
        for action, paths in (("deny", denied_paths), ("allow", allowed_paths))
        for path in paths
    ]
    profile = "".join(["(version 1)(allow default)", *rules])
    call_libc("sandbox_init", os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p()))


def deny_writes(denied_paths: list[Path], allowed_paths: list[Path]) -> None:
    """Deny writes below `denied_paths`, except below `allowed_paths`. Raises OSError if the system cannot."""
    apply = _apply_seatbelt if sys.platform == "darwin" else _apply_landlock
    apply(denied_paths, allowed_paths)
