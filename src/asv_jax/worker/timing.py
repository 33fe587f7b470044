"""Measures the steady-state time of one call, in bursts that alternate with those of the round's other processes."""

from __future__ import annotations

import gc
import itertools
import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, TypeVar, cast

from asv_jax.worker import backend
from asv_jax.worker.clock import CLOCK
from asv_jax.worker.interleaving import CONNECTION, Section

T = TypeVar("T")

STANDALONE_SECONDS = 0.075  # the duration of the only burst, outside a round
GPU_RAMP_SECONDS = 0.2  # added to the first burst on an accelerator, whose clocks ramp up only under load
MIN_BATCH_SECONDS = 1e-4  # shorter calls are timed in batches
MAX_BATCH_SIZE = 10_000
# After a pause, the first calls refill the caches. A working set of many megabytes needs two passes.
MIN_BATCH_COUNT = 4  # in a burst
WARM_BURST_SECONDS = 0.012  # slow calls are repeated only for this long, of which refilling the caches is a small part
SLOW_CALL_SECONDS = 0.02  # a call this long is never repeated in a burst
WARMUP_TIMEOUT_SECONDS = 0.15  # the longest wait for page faults to subside
PAGE_FAULT_SECONDS = 1e-6  # the approximate cost of one
MAX_FAULT_FRACTION = 0.03  # a timing that spends more of its time on page faults is not steady
STALL_RATIO = 3  # times the fastest burst, which is more than a busy host causes
ASYNC_CALL_COUNT = 3  # calls that must return with work pending before a barrier is added to each call
MAX_INCONCLUSIVE_CALLS = 8  # retries of calls that XLA's threads may have preempted

_call_indices = itertools.count()  # the default `call_index`


def _count_page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def compute_steady_duration(durations: list[float]) -> float:
    """Return the lower quartile. Cold caches and a busy host only add time, and the minimum would pick out luck."""
    return statistics.quantiles(durations, method="inclusive")[0] if len(durations) > 1 else durations[0]


def _migrate_thread(cycle: int) -> None:
    """Move to the core of `cycle`, as the other processes do, since a shared host slows each core separately.

    Staying pinned would change the program that is measured.
    """
    with suppress(AttributeError, OSError):  # only Linux has this
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[cycle % len(cores)]])
        os.sched_setaffinity(0, cores)


class _BurstTimer:
    """Its generators yield the size of each batch of calls to make, and return the seconds per call."""

    def __init__(
        self, before: Callable[[], object] | None, clock: Callable[[], float], get_excluded_seconds: Callable[[], float]
    ) -> None:
        self._before, self._clock, self._get_excluded_seconds = before, clock, get_excluded_seconds
        self._batch_size, self._has_called = 1, False
        self._min_seconds_per_call = math.inf  # of the bursts so far

    def _read_active_time(self) -> float:
        return CLOCK.to_active_time(self._clock())

    def _time_batch(self) -> Generator[int, None, tuple[float, bool]]:
        """Also return whether page faults took a negligible part of the time."""
        if self._before and self._has_called:
            self._before()
        self._has_called = True
        faults, excluded, start = _count_page_faults(), self._get_excluded_seconds(), self._clock()
        yield self._batch_size
        end = self._clock()
        elapsed = CLOCK.to_active_time(end) - CLOCK.to_active_time(start)
        seconds = (elapsed - self._get_excluded_seconds() + excluded) / self._batch_size
        is_steady = (_count_page_faults() - faults) * PAGE_FAULT_SECONDS < MAX_FAULT_FRACTION * elapsed
        if elapsed < MIN_BATCH_SECONDS and not self._before and self._batch_size < MAX_BATCH_SIZE:
            self._batch_size *= 2
        return seconds, is_steady

    def _time_burst(self, min_seconds: float) -> Generator[int, None, float]:
        """A burst starts again until its calls are warm, or `WARMUP_TIMEOUT_SECONDS` have passed.

        During its first calls a process is still growing its heap, and can run at half speed. If page faults never
        subside, the real program incurs them too. After a pause, spinning threads can stall each other on one core.
        """
        is_first = self._min_seconds_per_call == math.inf
        if is_first and (backend.get_device() == "gpu" or "cupy" in sys.modules):
            min_seconds += GPU_RAMP_SECONDS
        durations: list[float] = []
        start = self._read_active_time()
        warmup_deadline = start + WARMUP_TIMEOUT_SECONDS
        while True:
            seconds, is_steady = yield from self._time_batch()
            now = self._read_active_time()
            is_warm = is_steady if is_first else bool(durations) or seconds < STALL_RATIO * self._min_seconds_per_call
            if not is_warm and now < warmup_deadline:
                durations, start = [], now
                continue
            durations.append(seconds)
            # A cold call can take twice as long, so the fastest burst says how many calls are enough.
            warm_seconds = 0 if is_first else len(durations) * self._min_seconds_per_call
            is_enough = len(durations) >= MIN_BATCH_COUNT or warm_seconds >= WARM_BURST_SECONDS
            if now - start >= min_seconds and (is_enough or now - start >= SLOW_CALL_SECONDS):
                break
        seconds = compute_steady_duration(durations)
        self._min_seconds_per_call = min(self._min_seconds_per_call, seconds)
        return seconds

    def _follow_host(self, call_index: int) -> Generator[int, None, float]:
        command = CONNECTION.wait_for_host(Section.BURSTS, call_index=call_index)
        while "cycle" in command:
            _migrate_thread(command["cycle"])
            seconds = yield from self._time_burst(command["seconds"])
            command = CONNECTION.wait_for_host(Section.BURSTS, call_index=call_index, seconds=seconds)
        CONNECTION.let_others_run()
        return float(command["value"])

    def time_calls(self, once: bool = False, call_index: int | None = None) -> Generator[int, None, float]:
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            if once:
                with CONNECTION.run_section(Section.TIMED):
                    return (yield from self._time_batch())[0]
            if not CONNECTION.is_open:
                return (yield from self._time_burst(STANDALONE_SECONDS))
            return (yield from self._follow_host(next(_call_indices) if call_index is None else call_index))
        finally:
            if was_gc_enabled:
                gc.enable()


def time_call(
    call: Callable[[], object],
    *,
    before: Callable[[], object] | None = None,
    once: bool = False,
    call_index: int | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the steady-state seconds per call. `before` runs untimed between calls, which disables batching.

    Calls with one `call_index` are interleaved, in ascending order. By default it counts the process's timed calls.
    """
    return _drive_generator(_BurstTimer(before, clock, get_excluded_seconds=float).time_calls(once, call_index), call)


def _drive_generator(generator: Generator[Any, None, T], call: Callable[[], object]) -> T:
    """Run `call` as many times as `generator` yields, or once for a bare yield, and return the generator's result."""
    with closing(generator):
        while True:
            try:
                count = next(generator) or 1
            except StopIteration as stop:
                return cast(T, stop.value)
            for _ in range(count):
                call()


def time_iterations(get_excluded_seconds: Callable[[], float]) -> Generator[None, None, float]:
    """Like `time_call`, for a warm loop in the user's code: one iteration follows each yield."""
    barrier = create_device_barrier()
    with CONNECTION.run_section(Section.EXCLUSIVE):
        if barrier and not (yield from _detect_async_iterations(barrier)):
            barrier = None
    with closing(_BurstTimer(None, time.perf_counter, get_excluded_seconds).time_calls()) as batches:
        while True:
            try:
                count = next(batches)
            except StopIteration as stop:
                return float(stop.value)
            for _ in range(count):
                yield
                if barrier:
                    barrier()


def create_device_barrier() -> Callable[[], object] | None:
    """Return a function that blocks until JAX's device is idle, or None if JAX has not been used.

    A device runs programs in order, so a trivial one also waits for those whose results were discarded.
    """
    if not backend.is_started():
        return None
    jax = sys.modules["jax"]
    step, value = jax.jit(lambda x: x + 1), jax.device_put(0)
    step(value).block_until_ready()
    return lambda: step(value).block_until_ready()


def _time_once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _has_pending_work(call_seconds: float, barrier: Callable[[], object]) -> bool:
    """Return whether `barrier` had to wait. The threshold grows with `call_seconds`, since cold caches also slow it."""
    wait_seconds, idle_seconds = _time_once(barrier), _time_once(barrier)
    return wait_seconds >= max(3 * idle_seconds + 2e-5, 0.1 * call_seconds)


def _count_preemptions() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nivcsw


def _detect_async_iterations(
    barrier: Callable[[], object], after_call: Callable[[], object] = tuple
) -> Generator[None, None, bool]:
    """Return whether iterations consistently end before JAX has done their work. One iteration follows each yield.

    With no idle core, XLA's thread can preempt the caller and finish first. Such an iteration is inconclusive.
    """
    async_count = inconclusive_count = 0
    while async_count < ASYNC_CALL_COUNT:
        preemptions, start = _count_preemptions(), time.perf_counter()
        yield
        call_seconds, was_preempted = time.perf_counter() - start, _count_preemptions() > preemptions
        is_pending = _has_pending_work(call_seconds, barrier)
        after_call()
        async_count, inconclusive_count = async_count + is_pending, inconclusive_count + (not is_pending)
        may_retry = was_preempted and call_seconds <= SLOW_CALL_SECONDS and inconclusive_count <= MAX_INCONCLUSIVE_CALLS
        if not is_pending and not may_retry:
            return False
    return True


def is_asynchronous(
    call: Callable[[], object], barrier: Callable[[], object], after_call: Callable[[], object]
) -> bool:
    """Return whether `call` consistently returns before JAX has done its work. `after_call` follows each call."""
    with CONNECTION.run_section(Section.EXCLUSIVE):
        return _drive_generator(_detect_async_iterations(barrier, after_call), call)
