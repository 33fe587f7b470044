"""A file whose `setup()` returns a callable, or a dict of them."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from asv_jax.worker import memory, timing
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types.collectors import Collector, get_planned_memory_of_call
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.job import WHOLE_FILE_KEY, CaseEntry, FileJob, create_case_entry
from asv_jax.worker.file_types.synchronization import make_blocking, wait_for_live_arrays
from asv_jax.worker.interleaving import CONNECTION, Section
from asv_jax.worker.sampling import try_measure

MODULE_NAME = "tracked_file"
SETUP_SCOPE = "setup()"
# The first call does more work than later ones if its time, excluding compilation, exceeds both thresholds.
FIRST_CALL_FACTOR, MIN_FIRST_CALL_SECONDS = 10, 0.005
COMPILE_OVERHEAD_FRACTION = 0.5  # work that accompanies compilation, but that JAX does not report as part of it
UNEQUAL_CALLS_REASON = (
    "later calls do far less work than the first, so only the first is timed. Make each call do the same work"
)


def _run_setup(job: FileJob) -> Any:
    loader = importlib.machinery.SourceFileLoader(MODULE_NAME, job.file)
    spec = importlib.util.spec_from_loader(MODULE_NAME, loader)  # type: ignore[arg-type]  # its stub wants `load_module`
    assert spec
    job.set_script_context()
    sys.modules[MODULE_NAME] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    result = module.setup()
    if SETUP_SCOPE not in COMPILE_MONITOR.call_counts:  # a second set-up in one process finds its programs compiled
        COMPILE_MONITOR.record_program_count(SETUP_SCOPE)
    return result


def discover_cases(job: FileJob) -> list[CaseEntry]:
    """Return an empty list if `setup()` returns neither, which makes the file a script."""
    result = _run_setup(job)
    if isinstance(result, dict) and result and all(map(callable, result.values())):
        return [create_case_entry("Call", str(name)) for name in result]
    return [create_case_entry("Call", WHOLE_FILE_KEY)] if callable(result) else []


def _create_call(job: FileJob) -> Callable[[], Any]:
    result = _run_setup(job)
    if isinstance(result, dict):
        result = {str(name): work for name, work in result.items()}[job.cases[0]["key"]]
    wait_for_live_arrays()
    return make_blocking(result)


class _FirstCall:
    def __init__(self, call: Callable[[], Any]) -> None:
        compile_start, start_time = COMPILE_MONITOR.seconds, read_active_time()
        self.output = call()
        self.seconds, self._compile_seconds = read_active_time() - start_time, COMPILE_MONITOR.seconds - compile_start

    def does_more_work(self, later_seconds: float) -> bool:
        run_seconds = self.seconds - (1 + COMPILE_OVERHEAD_FRACTION) * self._compile_seconds
        return run_seconds > max(FIRST_CALL_FACTOR * later_seconds, MIN_FIRST_CALL_SECONDS)


def _measure_memory(job: FileJob, call: Callable[[], Any]) -> dict[str, Any]:
    """Measure allocations last, since memray patches the allocator."""
    on_device = job.device == "gpu"
    measures = {
        "peakmem_run": partial(memory.measure_device_peak if on_device else memory.measure_host_peak, call),
        "track_kept": partial(memory.measure_leak, call, on_device),
        "track_allocated": partial(memory.measure_allocations, call),
    }
    with CONNECTION.run_section(Section.UNTIMED):
        return {method: try_measure(measure) for method, measure in measures.items() if method in job.methods}


def run_cases(job: FileJob, collector: Collector) -> None:
    key, call = job.cases[0]["key"], _create_call(job)
    if job.inspector:
        collector.measure_repeated(key, call)
        return
    plan_index = len(COMPILE_MONITOR.planned_bytes)
    first_call = _FirstCall(call)
    COMPILE_MONITOR.record_program_count(f"the first call of {key or 'its callable'}")
    values: dict[str, Any] = {"time_compile": COMPILE_MONITOR.seconds, "track_first_call": first_call.seconds}
    values["track_planned_memory"] = get_planned_memory_of_call(plan_index)
    arrays, first_call.output = collector.copy_arrays(first_call.output), None
    later_seconds = timing.time_call(call, once="time_run" not in job.methods)
    has_unequal_calls = first_call.does_more_work(later_seconds)
    if has_unequal_calls:  # one-time work, such as a lazy import, does not recur after a second `setup()`
        with CONNECTION.run_section(Section.TIMED):
            has_unequal_calls = _FirstCall(call := _create_call(job)).does_more_work(later_seconds)
    if has_unequal_calls:
        collector.values[key] = {**{method: {"skipped": UNEQUAL_CALLS_REASON} for method in job.methods}, **values}
    else:
        collector.values[key] = {**values, "time_run": later_seconds, **_measure_memory(job, call)}
    collector.save_arrays(key, arrays)
