"""google_benchmark files. The library registers, names and calls the benchmarks, and `while state` is our loop."""

from __future__ import annotations

import os
import re
import runpy
import tempfile
from collections.abc import Callable
from typing import Any

import google_benchmark

from asv_jax.worker import timing
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.job import CaseEntry, FileJob, create_case_entry

LIBRARY = google_benchmark._benchmark


def _run_file(job: FileJob, callback: Callable[[], None]) -> None:
    """Run the file as `__main__`, with `callback` replacing the call that runs all its benchmarks."""
    pending_callbacks = [callback]

    def run_callback_once(*_: Any, **__: Any) -> None:
        while pending_callbacks:
            pending_callbacks.pop()()

    google_benchmark.main = google_benchmark.run_benchmarks = run_callback_once
    job.set_script_context()
    try:
        runpy.run_path(job.file, run_name="__main__")
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    run_callback_once()


def _run_library(job: FileJob, *flags: str) -> str:
    """Run the library with `flags`, and return what it prints, which bypasses `sys.stdout`."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=job.directory) as stream:
        stdout = os.dup(1)
        os.dup2(stream.fileno(), 1)
        try:
            LIBRARY.Initialize([job.file, *job.arguments, *flags])
            LIBRARY.RunSpecifiedBenchmarks()
        finally:
            os.dup2(stdout, 1)
        stream.seek(0)
        return stream.read()


def discover_cases(job: FileJob) -> list[CaseEntry]:
    names: list[str] = []
    _run_file(job, lambda: names.extend(_run_library(job, "--benchmark_list_tests=true").splitlines()))
    return [create_case_entry("Benchmark", name) for name in dict.fromkeys(names)]


class _StateProxy:
    """Replaces the timing loop, and delegates other attributes, such as `range`, to the library's state."""

    def __init__(self, state: Any, key: str, collector: Collector) -> None:
        self._state, self._iterator = state, collector.measure_loop(key, lambda: self._paused_seconds)
        self._paused_seconds = self._paused_at = 0.0
        self.iterations, self.skipped = 0, ""
        self.manual_durations: list[float] = []

    def __bool__(self) -> bool:
        self.iterations += 1
        return not self.skipped and next(self._iterator, False) is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def pause_timing(self) -> None:
        self._paused_at = read_active_time()

    def resume_timing(self) -> None:
        self._paused_seconds += read_active_time() - self._paused_at

    def set_iteration_time(self, seconds: float) -> None:
        self.manual_durations.append(seconds)

    def skip_with_error(self, reason: str) -> None:
        self.skipped = reason or "the benchmark skipped itself"


def run_cases(job: FileJob, collector: Collector) -> None:
    key, register = job.cases[0]["key"], LIBRARY.RegisterBenchmark
    states: list[_StateProxy] = []
    errors: list[BaseException] = []

    def measure_benchmark(function: Callable[[Any], None], state: Any) -> None:
        if not states:
            states.append(_StateProxy(state, key, collector))
            try:
                function(states[0])
            except BaseException as error:  # it must not propagate through the library's C++
                errors.append(error)
        state.skip_with_error("measured")  # so that the library does not call it again

    LIBRARY.RegisterBenchmark = lambda name, function: register(name, lambda state: measure_benchmark(function, state))
    pattern = re.sub(r"[.^$*+?()\[\]{}|\\]", lambda special: "\\" + special[0], key)
    _run_file(job, lambda: print(_run_library(job, f"--benchmark_filter=^{pattern}$")))
    if errors:
        raise errors[0]
    if not states or states[0].skipped or key not in collector.values:
        default_reason = "it does not finish a `while state` loop" if states else "there is no such benchmark here"
        collector.record_error(key, "skipped", (states and states[0].skipped) or default_reason)
    elif states[0].manual_durations:
        collector.values[key]["time_run"] = timing.compute_steady_duration(states[0].manual_durations)
