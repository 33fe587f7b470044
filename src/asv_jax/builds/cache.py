"""The cache of built environments, shared by all checkouts.

A process that uses an environment holds a read lease on it, and one that builds or removes it holds a write lease.
Each creates its own lease before it checks for the other kind, so the two exclude each other, even across nodes.
The marker file is written last and removed first, so a partially built environment is never used. Its
modification time is the time of last use.
"""

import json
import os
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from asv_jax.builds.base import BuildUnavailableError
from asv_jax.errors import log_message
from asv_jax.system import leases
from asv_jax.system.environment_variables import read_number
from asv_jax.system.files import get_bytecode_directory, get_cache_directory, write_atomically

MARKER_FILE = "asv-jax.json"
BUILD_TIMEOUT_SECONDS = 3600  # after this, a node that was building is assumed to have crashed
DEFAULT_CACHE_LIMIT_GB = 50


def _get_root_directory() -> Path:
    return get_cache_directory() / "envs"


def is_built(key: str) -> bool:
    directory = _get_root_directory() / key
    return (directory / MARKER_FILE).exists() and (directory / "bin/python").exists()


def _list_write_leases(directory: Path) -> list[Path]:
    return leases.prune_expired_leases(directory.with_name(f"{directory.name}.change"), BUILD_TIMEOUT_SECONDS)


@contextmanager
def _hold_write_lease(directory: Path) -> Iterator[bool]:
    """Yield whether the environment may be built or removed: no other process has a read or write lease on it."""
    with leases.hold_lease(directory.with_name(f"{directory.name}.change")) as own_lease:
        yield _list_write_leases(directory) == [own_lease] and not leases.prune_expired_leases(directory)


@contextmanager
def lease_environment(key: str, build: Callable[[Path], dict[str, Any]]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the directory of environment `key` and the metadata that `build` returned, building it if necessary."""
    directory, has_waited = _get_root_directory() / key, False
    limit_gb = read_number("ASV_JAX_CACHE_GB", DEFAULT_CACHE_LIMIT_GB, "a number of gigabytes, such as 30")
    while True:
        with leases.hold_lease(directory):
            if not _list_write_leases(directory) and is_built(key):
                with suppress(PermissionError):  # a cache shared with other users
                    os.utime(directory / MARKER_FILE, ns=(time.time_ns(),) * 2)
                yield directory, json.loads((directory / MARKER_FILE).read_bytes())
                return
        with _hold_write_lease(directory) as is_exclusive:
            if is_exclusive and not is_built(key):
                _build_environment(directory, build)
                evict_environments(1e9 * limit_gb)
        if not is_exclusive:
            lacks_python = (directory / MARKER_FILE).exists() and not (directory / "bin/python").exists()
            if lacks_python and leases.prune_expired_leases(directory):
                raise BuildUnavailableError(
                    f"Another node is using {directory}, whose Python this node cannot see. Install that Python at the "
                    "same path here, or give this node a separate ASV_JAX_CACHE."
                )
            if not has_waited:
                log_message(f"Waiting for another run, which is building or removing {directory}")
            has_waited = True
            time.sleep(random.uniform(0.1, 0.5))  # jitter, so that two waiting processes do not collide again


class DiskUsage(NamedTuple):
    """uv installs a package as hard links, so the disk holds it once however many environments have it."""

    size: int  # bytes in files that have no other hard link
    shared: dict[str, int]  # bytes per hard-linked package, keyed by its lowest inode and its file count


def _measure_disk_usage(directory: Path) -> DiskUsage:
    exclusive_bytes = 0
    packages: dict[tuple[str, ...], dict[int, int]] = {}
    for parent, _, names in os.walk(directory):
        package = Path(parent).relative_to(directory).parts[:4]  # lib/pythonX.Y/site-packages/NAME
        for stat in (os.lstat(f"{parent}/{name}") for name in names):
            if stat.st_nlink == 1:
                exclusive_bytes += stat.st_size
            else:
                packages.setdefault(package, {})[stat.st_ino] = stat.st_size
    shared = {f"{min(files)}-{len(files)}": sum(files.values()) for files in packages.values()}
    return DiskUsage(exclusive_bytes, shared)


def count_bytes_on_disk(usages: Iterable[DiskUsage]) -> int:
    exclusive_bytes, shared = 0, Counter[str]()
    for usage in usages:
        exclusive_bytes += usage.size
        shared |= Counter(usage.shared)
    return exclusive_bytes + shared.total()


def _build_environment(directory: Path, build: Callable[[Path], dict[str, Any]]) -> None:
    _remove_environment(directory)
    try:
        metadata = build(directory)
        write_atomically(directory / MARKER_FILE, json.dumps({**metadata, **_measure_disk_usage(directory)._asdict()}))
    except BaseException:
        _remove_environment(directory)
        raise


def _remove_environment(directory: Path) -> None:
    (directory / MARKER_FILE).unlink(missing_ok=True)
    shutil.rmtree(directory, ignore_errors=True)


def pin_environment(key: str, owner: str, ttl_seconds: float) -> None:
    """Protect environment `key` from eviction for queued jobs, which cannot hold a lease yet."""
    write_atomically(_get_root_directory() / f"{key}.keep-{owner}", str(time.time() + ttl_seconds))


def unpin_environments(owner: str) -> None:
    for path in _get_root_directory().glob(f"*.keep-{owner}"):
        path.unlink()


def _is_pinned(key: str) -> bool:
    return any(float(path.read_text()) > time.time() for path in _get_root_directory().glob(f"{key}.keep-*"))


def list_environments() -> dict[Path, DiskUsage | None]:
    """Return the environments, least recently used first. Partially built ones come first, with a usage of None."""
    entries: list[tuple[float, Path, DiskUsage | None]] = []
    for directory in filter(Path.is_dir, _get_root_directory().glob("*")):
        try:
            metadata = json.loads((directory / MARKER_FILE).read_bytes())
            usage = DiskUsage(metadata["size"], metadata.get("shared", {}))
            entries.append(((directory / MARKER_FILE).stat().st_mtime, directory, usage))
        except FileNotFoundError:
            entries.append((0.0, directory, None))
    return {directory: usage for _, directory, usage in sorted(entries)}


def evict_environments(max_bytes: float) -> None:
    """Remove environments that are not in use until the rest fit in `max_bytes`."""
    remaining = list_environments()
    initial_count = len(remaining)
    for directory, usage in list(remaining.items()):
        if usage and count_bytes_on_disk(filter(None, remaining.values())) <= max_bytes:
            break
        with _hold_write_lease(directory) as is_exclusive:
            if is_exclusive and not _is_pinned(directory.name):
                _remove_environment(directory)
                del remaining[directory]
    if len(remaining) < initial_count or not max_bytes:
        _remove_unused_bytecode()


def _remove_unused_bytecode() -> None:
    """Remove the bytecode files to which no environment has a hard link."""
    for path in get_bytecode_directory().glob("*/*"):
        with suppress(FileNotFoundError, PermissionError):
            if path.stat().st_nlink == 1:
                path.unlink()
