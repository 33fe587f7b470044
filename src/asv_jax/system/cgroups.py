"""The limits that a container or a Slurm job sets on this process, under either version of Linux's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT_POINT = Path("/sys/fs/cgroup")
MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, since any may set a limit. A container has only the root."""
    lines = MEMBERSHIP_FILE.read_text().splitlines() if MEMBERSHIP_FILE.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            root, group = MOUNT_POINT / controller if controllers else MOUNT_POINT, Path(name.lstrip("/"))
            yield from (root / ancestor for ancestor in (group, *group.parents))


def _read_integers(directory: Path, *files: str) -> list[int]:
    """Return the integers in `files`, or an empty list if a file is missing or contains "max"."""
    with suppress(OSError, ValueError):
        return [int(field) for file in files for field in (directory / file).read_text().split()]
    return []


def read_memory_limits() -> list[int]:
    """Return each memory limit, in bytes."""
    files = ("memory.max", "memory.limit_in_bytes")
    directories = _iterate_cgroup_directories("memory")
    return [limit for directory in directories for file in files for limit in _read_integers(directory, file)]


def read_cpu_quotas() -> list[float]:
    """Return each quota of CPU time, as a number of cores."""
    quotas = (
        _read_integers(directory, "cpu.max") or _read_integers(directory, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for directory in _iterate_cgroup_directories("cpu")
    )
    return [quota / period for quota, period in filter(None, quotas) if quota > 0]
