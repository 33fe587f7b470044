"""Moves a process into a disposable view of the user's project, which `suites/sandbox.py` configures.

Both the worker and the host's child processes call this, just after a fork.
"""

from __future__ import annotations

import ctypes
import os
import struct
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from asv_jax.worker.libc import call_libc
from asv_jax.worker.write_denial import deny_writes

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000  # CLONE_NEWNS and CLONE_NEWUSER
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000  # MS_BIND, MS_REC and MS_SLAVE
_MOUNT_SETATTR = 442  # the system call's number on x86-64 and aarch64
_CURRENT_DIRECTORY, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1  # AT_FDCWD, AT_RECURSIVE and MOUNT_ATTR_RDONLY


@dataclass(frozen=True)
class View:
    """Paths are strings, since the host sends this as JSON. Lists hold real paths."""

    mirror: str  # the directory that mirrors the file system's root
    working_directory: str
    projects: list[str] = field(default_factory=list)
    read_only: list[str] = field(default_factory=list)  # not to be written by any path
    writable: list[str] = field(default_factory=list)  # exceptions to the two lists above

    # With overlays:
    layers: str = ""  # the directory for what the process writes
    rootless: bool = False
    in_memory: bool = False
    overlaid: list[str] = field(default_factory=list)
    read_only_root: str = ""  # where to mount the whole file system, read-only
    symlink_targets: dict[str, str] = field(default_factory=dict)  # of the absolute symlinks in overlays

    # With a copy, where the system can deny writes:
    temporary_directory: str = ""


def _call_mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    encoded = os.fsencode(source), os.fsencode(target), kind.encode()
    call_libc("mount", *encoded, ctypes.c_ulong(flags), options.encode())


def _bind_read_only(source: str, target: str) -> None:
    _call_mount(source, target, flags=_BIND | _RECURSIVE)
    attributes = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    call_libc("syscall", _MOUNT_SETATTR, _CURRENT_DIRECTORY, os.fsencode(target), _AT_RECURSIVE, attributes, size)


def _open_handle(path: str | Path) -> str:
    """Return an alias of `path` that survives mounting over it, and has no comma or colon to break mount options."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _enter_mount_namespace(rootless: bool) -> None:
    """Make later mounts visible only to this process and its children. They are removed when those exit."""
    user, group = os.geteuid(), os.getegid()
    call_libc("unshare", _NEW_MOUNTS | (_NEW_USER if rootless else 0))
    if rootless:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _call_mount("none", "/", flags=_RECURSIVE | _SLAVE)


def _mount_overlay(real_path: str, layer: Path, view: View) -> None:
    upper, work = layer / "upper", layer / "work"
    for directory in (upper, work):
        directory.mkdir(parents=True)
    # Without root, the kernel cannot copy up a directory that another user owns, so create the needed ones.
    for directory in (*map(Path, view.projects), *(Path(link).parent for link in view.symlink_targets)):
        if directory.is_relative_to(real_path):
            (upper / directory.relative_to(real_path)).mkdir(parents=True, exist_ok=True)
    for link, target in view.symlink_targets.items():
        if Path(link).is_relative_to(real_path):
            (upper / Path(link).relative_to(real_path)).symlink_to(view.mirror + target)
    layers = f"lowerdir={_open_handle(real_path)},upperdir={_open_handle(upper)},workdir={_open_handle(work)}"
    features = "userxattr" if view.rootless else "redirect_dir=on"
    # Unless it is volatile, unmounting an overlay flushes the whole disk.
    _call_mount("overlay", view.mirror + real_path, "overlay", options=f"{layers},{features},volatile")


def _mount_view(view: View) -> None:
    _enter_mount_namespace(view.rootless)
    _bind_read_only("/", view.read_only_root)
    if view.in_memory:
        _call_mount("tmpfs", view.layers, "tmpfs")
    for index, real_path in enumerate(view.overlaid):
        _mount_overlay(real_path, Path(view.layers, str(index)), view)
    writable = {path: _open_handle(path) for path in view.writable}
    mirrored = {path: _open_handle(view.mirror + path) for path in view.projects if path != "/"}
    for path, handle in mirrored.items():  # absolute paths into the project lead to the view too
        _call_mount(handle, path, flags=_BIND | _RECURSIVE)
    for path in view.read_only:
        with suppress(FileNotFoundError):
            _bind_read_only(path, path)
    for path, handle in writable.items():
        if any(map(Path(path).is_relative_to, (*mirrored, *view.read_only))):
            _call_mount(handle, path, flags=_BIND | _RECURSIVE)


def _protect_real_files(view: View) -> None:
    denied_paths = [Path(path) for path in (*view.projects, *view.read_only)]
    deny_writes(denied_paths, [Path(path) for path in (*view.writable, view.temporary_directory)])
    # No file can be made directly in a directory above a denied path, and /tmp may be one.
    os.environ["TMPDIR"] = tempfile.tempdir = view.temporary_directory


def enter_view(view: View) -> None:
    if view.layers:
        _mount_view(view)
    elif view.temporary_directory:
        _protect_real_files(view)
    os.chdir(view.mirror + view.working_directory)
    os.environ["PWD"] = str(Path.cwd())
