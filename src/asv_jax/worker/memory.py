"""Peak and allocated bytes of one call, and the allocator settings that measuring needs."""

from __future__ import annotations

import gc
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from asv_runner.benchmarks.mark import SkipNotImplemented

from asv_jax.worker.heap import IS_GLIBC, LIBC
from asv_jax.worker.interleaving import CONNECTION, Section

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# XLA's usual allocator counts the whole block that it hands out, which can be twice what was asked for.
EXACT_ALLOCATOR_VARIABLES = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"}
INEXACT_ALLOCATOR_REASON = "device memory is counted exactly only by CUDA's own allocator"
DEALLOCATION_SECONDS = 0.005  # XLA's threads free a call's buffers just after it returns
MAX_LEAK_INTERVALS, LEAK_INTERVAL_SECONDS = 3, 0.005  # the first interval's duration; later ones are longer
LEAK_NOISE_BYTES = 1000  # per call; below this, no further interval is needed


def return_freed_memory() -> None:
    """Make resident memory track the bytes in use. This slows calls down, so nothing is timed after it."""
    if IS_GLIBC:
        LIBC.mallopt(_MMAP_THRESHOLD, 1 << 18)
        LIBC.mallopt(_TRIM_THRESHOLD, 1 << 20)


def freeze_gc() -> None:
    """Exclude all existing objects from garbage collection.

    Traversing them takes tens of milliseconds, at the same point in each process of one build. Within work that is
    timed once, it would be mistaken for a difference between builds.
    """
    gc.collect(1)
    gc.freeze()


def _read_status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


@CONNECTION.run_section(Section.EXCLUSIVE)  # XLA's threads must free their buffers within DEALLOCATION_SECONDS
def measure_host_peak(call: Callable[[], object]) -> int:
    """Return the peak increase in resident memory during one call, in bytes."""
    return_freed_memory()
    call()  # releases memory that the allocator retained from earlier calls
    time.sleep(DEALLOCATION_SECONDS)
    if IS_GLIBC:
        LIBC.malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        raise SkipNotImplemented("this system cannot reset a process's peak memory") from None
    before, mapped_before = _read_status_bytes("VmRSS"), _read_status_bytes("RssFile")
    result = call()
    peak = _read_status_bytes("VmHWM") - before - (_read_status_bytes("RssFile") - mapped_before)
    del result
    return max(0, peak)


def _read_device_bytes(field: str) -> int:
    is_exact = all(os.environ.get(name, "").lower() == value for name, value in EXACT_ALLOCATOR_VARIABLES.items())
    stats = sys.modules["jax"].devices()[0].memory_stats() if is_exact else None
    if not stats or field not in stats:
        raise SkipNotImplemented("this device does not report its memory use" if is_exact else INEXACT_ALLOCATOR_REASON)
    return int(stats[field])


def measure_device_peak(call: Callable[[], object]) -> int:
    """Return the peak increase in bytes in use on JAX's first device during one call.

    The allocator's peak cannot be reset, so a padding array first fills the gap up to the old peak.
    """
    import jax
    import numpy as np

    old_peak = _read_device_bytes("peak_bytes_in_use")
    gc.collect()
    time.sleep(DEALLOCATION_SECONDS)
    padding = jax.device_put(np.zeros(old_peak - _read_device_bytes("bytes_in_use"), np.uint8)).block_until_ready()
    before = _read_device_bytes("bytes_in_use")
    call()
    peak = _read_device_bytes("peak_bytes_in_use") - before
    del padding
    return peak


def measure_leak(call: Callable[[], object], on_device: bool = False) -> int:
    """Return the bytes that each call leaks on the host and, with `on_device`, on the GPU.

    A cache or a heap that is filling up stops growing, so the result is the minimum over several intervals of calls.
    """

    def read_used_bytes() -> int:
        gc.collect()
        time.sleep(0.002)  # for deallocation, as in `measure_host_peak`
        if IS_GLIBC:
            LIBC.malloc_trim(0)
        return _read_status_bytes("RssAnon") + (_read_device_bytes("bytes_in_use") if on_device else 0)

    if not Path("/proc/self/status").exists():
        raise SkipNotImplemented("this system does not report a process's resident memory")
    return_freed_memory()
    call()
    slopes: list[int] = []
    before = read_used_bytes()
    while len(slopes) < MAX_LEAK_INTERVALS and min(slopes, default=LEAK_NOISE_BYTES) >= LEAK_NOISE_BYTES:
        call_count, deadline = 0, time.perf_counter() + LEAK_INTERVAL_SECONDS * (len(slopes) + 1) ** 2
        while call_count <= 2 * len(slopes) or time.perf_counter() < deadline:
            call()
            call_count += 1
        after = read_used_bytes()
        slopes.append((after - before) // call_count)
        before = after
    return max(0, min(slopes))


def measure_allocations(call: Callable[[], object]) -> int:
    """Return the bytes that one call requests from the host's allocators, on all threads."""
    try:
        import memray
        from memray._memray import compute_statistics
    except ImportError:
        raise SkipNotImplemented("memray is not installed") from None
    with tempfile.TemporaryDirectory(dir=os.environ.get("ASV_JAX_SCRATCH")) as directory:
        path = f"{directory}/allocations"
        with memray.Tracker(destination=memray.FileDestination(path, compress_on_exit=False)):
            call()
        return int(compute_statistics(path).total_memory_allocated)
