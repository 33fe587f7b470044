"""Collectors receive the timed parts of a file, and either time them or, for `explain`, inspect one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from asv_jax.worker import inspection, memory, timing
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types import output_capture
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.job import FileJob
from asv_jax.worker.file_types.synchronization import wait_for_live_arrays
from asv_jax.worker.plans import find_largest_plan


def get_planned_memory_of_call(first_index: int) -> int | dict[str, str]:
    """A first call that compiled nothing after `first_index` runs what its set-up compiled."""
    return find_largest_plan(COMPILE_MONITOR.planned_bytes[first_index:] or COMPILE_MONITOR.planned_bytes)


class Collector:
    """The base class runs each part once, and measures nothing."""

    def __init__(self, job: FileJob) -> None:
        self.job = job
        self.values: dict[str, dict[str, Any]] = {}  # by case and method: a number, or {error kind: reason}
        self.output_files: dict[str, str] = {}  # by case, the name of the file with its output
        self.inspection_result: dict[str, Any] = {}  # set by `InspectionCollector`
        self.ran_jax = False  # in another process

    def measure_repeated(self, key: str, call: Callable[[], Any], before: Callable[[], object] | None = None) -> Any:
        """Measure a blocking `call` that may be repeated, and return its first output."""
        return call()

    def measure_loop(self, key: str, get_excluded_seconds: Callable[[], float] = float) -> Iterator[None]:
        """Yield before each iteration of a user's loop. `get_excluded_seconds` returns the total time to exclude."""
        yield

    def measure_once(self, key: str) -> AbstractContextManager[None]:
        """Return a context manager that measures work that cannot be repeated."""
        return nullcontext()

    def record_error(self, key: str, kind: str, reason: str) -> None:
        self.values[key] = {method: {kind: reason} for method in self.job.methods}

    def save_text(self, key: str, text: str) -> None:
        if self.job.output_directory:
            text = text.replace(self.job.mirror, "")  # the processes of a round may each have their own copy
            self.output_files[key] = output_capture.save_text(self.job.output_directory, text)

    def copy_arrays(self, output: Any) -> dict[str, Any] | None:
        return output_capture.copy_arrays(output) if self.job.output_directory else None

    def save_arrays(self, key: str, arrays: dict[str, Any] | None) -> None:
        if arrays is not None:
            self.output_files[key] = output_capture.save_arrays(self.job.output_directory, arrays)


class TimingCollector(Collector):
    def __init__(self, job: FileJob) -> None:
        super().__init__(job)
        self._loop_seconds = 0.0  # excluded, since a time budget determines it
        self._loop_compile_seconds = 0.0
        self._compile_start = 0.0  # the compile time so far when the current part of the file began

    def measure_repeated(self, key: str, call: Callable[[], Any], before: Callable[[], object] | None = None) -> Any:
        plan_index = len(COMPILE_MONITOR.planned_bytes)
        output = call()
        arrays, compile_seconds = self.copy_arrays(output), COMPILE_MONITOR.seconds
        COMPILE_MONITOR.record_program_count(key)
        planned_bytes = get_planned_memory_of_call(plan_index)
        if before:
            before()
        seconds = timing.time_call(call, before=before)
        self.values[key] = {"time_run": seconds, "time_compile": compile_seconds, "track_planned_memory": planned_bytes}
        self.save_arrays(key, arrays)
        return output

    def measure_loop(self, key: str, get_excluded_seconds: Callable[[], float] = float) -> Iterator[None]:
        start_time, compile_start = read_active_time(), COMPILE_MONITOR.seconds
        plan_index = len(COMPILE_MONITOR.planned_bytes)
        yield
        planned_bytes = get_planned_memory_of_call(plan_index)
        compile_seconds = COMPILE_MONITOR.seconds - self._loop_compile_seconds - self._compile_start
        seconds = yield from timing.time_iterations(get_excluded_seconds)
        self.values[key] = {"time_run": seconds, "time_compile": compile_seconds, "track_planned_memory": planned_bytes}
        self._loop_seconds += read_active_time() - start_time
        self._loop_compile_seconds += COMPILE_MONITOR.seconds - compile_start

    @contextmanager
    def measure_once(self, key: str) -> Iterator[None]:
        """Exclude nested loops, which are cases of their own."""
        memory.freeze_gc()
        start_time = read_active_time() - self._loop_seconds
        compile_start = self._compile_start = COMPILE_MONITOR.seconds - self._loop_compile_seconds
        plan_index = len(COMPILE_MONITOR.planned_bytes)
        yield
        wait_for_live_arrays()
        self.values[key] = {
            "time_run": read_active_time() - self._loop_seconds - start_time,
            "time_compile": max(COMPILE_MONITOR.seconds - self._loop_compile_seconds - compile_start, 0.0),
            "track_planned_memory": find_largest_plan(COMPILE_MONITOR.planned_bytes[plan_index:]),
        }


class InspectionCollector(Collector):
    """Runs one call of the job's case inside the context manager `inspection.INSPECTORS[job.inspector]`."""

    def __init__(self, job: FileJob) -> None:
        super().__init__(job)
        self._context = inspection.INSPECTORS[job.inspector](job.inspector_directory)

    @contextmanager
    def measure_once(self, key: str) -> Iterator[None]:
        if key != self.job.cases[0]["key"] or self.inspection_result:
            yield
            return
        with self._context as result:
            yield
            wait_for_live_arrays()
        self.inspection_result = {"looked": True, **result}

    def measure_repeated(self, key: str, call: Callable[[], Any], before: Callable[[], object] | None = None) -> Any:
        output = call()
        if before:
            before()
        with self.measure_once(key):
            call()
        return output

    def measure_loop(self, key: str, get_excluded_seconds: Callable[[], float] = float) -> Iterator[None]:
        yield
        with self.measure_once(key):
            yield
