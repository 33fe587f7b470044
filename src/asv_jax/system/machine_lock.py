"""A mutex that serializes the runs on one node, across users and checkouts."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil

from asv_jax.errors import log_message
from asv_jax.system.leases import try_lock

# Not under the cache or TMPDIR, which differ between users of a node or are shared between nodes.
DEFAULT_LOCK_PATH = "/tmp/asv-jax.lock"


def _describe_lock_holder(path: str) -> str:
    """Linux lists each lock as "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF"."""
    with suppress(OSError, psutil.Error):
        inode = f":{Path(path).stat().st_ino}"
        for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
            if fields[1] == "FLOCK" and fields[5].endswith(inode):
                process = psutil.Process(int(fields[4]))
                started_at = datetime.fromtimestamp(process.create_time())
                details = f"process {process.pid}, since {started_at:%Y-%m-%d %H:%M}"
                return f"{process.username()}'s `{process.name()}` ({details})"
    return "Another asv-jax run"


@contextmanager
def acquire_machine_lock() -> Iterator[None]:
    path = os.environ.get("ASV_JAX_LOCK", DEFAULT_LOCK_PATH)  # each xdist worker has its own cores and lock
    # Create the file separately: Linux refuses O_CREAT on another user's file in /tmp.
    with suppress(FileExistsError):
        created_fd = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created_fd, 0o644)
        os.close(created_fd)
    lock_fd = os.open(path, os.O_RDONLY)
    try:
        if not try_lock(lock_fd):
            holder = _describe_lock_holder(path)
            log_message(f"{holder} is measuring on this machine. Waiting for it, so that the runs do not interfere.")
            fcntl.flock(lock_fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock_fd)
