"""Leases, which mark a path in the cache as in use, reliably across nodes.

On GPFS and some Lustre mounts a lock is visible to one node only. So a lease is a file, named after its node and
locked by its holder. The lock is checked only for leases from this node. Any other lease is active until its TTL
has passed without a renewal.
"""

import fcntl
import hashlib
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

LEASE_TTL_SECONDS = 7 * 86400  # far longer than one sample; leases are renewed between samples
RENEWAL_INTERVAL_SECONDS = 600

_renewal_times: dict[Path, float] = {}  # when each of this process's leases was last renewed


def try_lock(stream: IO[str] | int) -> bool:
    """Take an exclusive lock if it is free. The kernel drops it when the holder dies."""
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@cache
def get_node_id() -> str:
    """Return an identifier of the running kernel, the only scope in which a lock is certain to be visible."""
    boot_id_path = Path("/proc/sys/kernel/random/boot_id")
    identity = socket.gethostname() + (boot_id_path.read_text() if boot_id_path.exists() else "")
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


@contextmanager
def hold_lease(resource_path: Path) -> Iterator[Path]:
    """Create a lease file next to `resource_path`, and yield its path."""
    lease_path = resource_path.with_name(f"{resource_path.name}.claim-{get_node_id()}-{secrets.token_hex(6)}")
    temporary_path = lease_path.with_name(f".{lease_path.name}")
    lease_path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path.open("w") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        _renewal_times[lease_path] = time.monotonic()
        try:
            temporary_path.rename(lease_path)  # others see it only once it is locked
            yield lease_path
        finally:
            del _renewal_times[lease_path]
            lease_path.unlink(missing_ok=True)


def renew_leases() -> None:
    for lease_path, renewed_at in _renewal_times.items():
        if time.monotonic() - renewed_at > RENEWAL_INTERVAL_SECONDS:
            with suppress(FileNotFoundError):
                os.utime(lease_path)
            _renewal_times[lease_path] = time.monotonic()


def _is_lease_active(lease_path: Path, ttl_seconds: float) -> bool:
    if lease_path in _renewal_times:
        return True
    try:
        if f".claim-{get_node_id()}-" not in lease_path.name:
            return time.time() - lease_path.stat().st_mtime < ttl_seconds
        with lease_path.open("r+") as stream:
            return not try_lock(stream)
    except FileNotFoundError:
        return False
    except PermissionError:  # another user's
        return True


def prune_expired_leases(resource_path: Path, ttl_seconds: float = LEASE_TTL_SECONDS) -> list[Path]:
    """Delete the expired lease files of `resource_path`, and return the active ones."""
    active_leases = []
    for lease_path in resource_path.parent.glob(f"{resource_path.name}.claim-*"):
        if _is_lease_active(lease_path, ttl_seconds):
            active_leases.append(lease_path)
        else:
            with suppress(PermissionError):
                lease_path.unlink(missing_ok=True)
    return active_leases
