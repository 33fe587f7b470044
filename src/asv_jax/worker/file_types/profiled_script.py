"""Runs a script under the call profiler. The arguments are the job, the result's path and `CONNECTION.descriptors`."""

from __future__ import annotations

import ast
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types import task, timed_loops
from asv_jax.worker.file_types.call_profiler import CallProfiler
from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.job import SCRIPT_SCOPE, WHOLE_FILE_KEY, FileJob, create_case_entry
from asv_jax.worker.interleaving import CONNECTION

REST_KEY = "the rest"


def _execute_script(job: FileJob, loops: timed_loops.LoopTimer | None) -> None:
    tree = ast.parse(job.path.read_bytes(), job.file)
    sys.modules["__main__"] = module = ModuleType("__main__")
    module.__file__ = job.file
    if loops:
        loops.instrument_module(tree, module)
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # the working directory, which -m added
    job.set_script_context()
    stderr_descriptor = sys.stderr.fileno()
    try:
        exec(compile(tree, job.file, "exec", dont_inherit=True), vars(module))
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    finally:  # calls that are replayed afterwards must not print
        for stream in filter(None, (sys.stdout, sys.__stdout__)):
            if not stream.closed:
                stream.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, stderr_descriptor)  # after a failure, the traceback has yet to be written there
    if loops:
        _count_calls(loops)


def _count_calls(loops: timed_loops.LoopTimer) -> None:
    """If a loop runs for a fixed time, counts vary, so record only whether each function is called."""
    limit = 1 if loops.has_run else sys.maxsize
    functions = loops.profiler.functions.values()
    COMPILE_MONITOR.call_counts["calls"] = {f"calls of {f.key}": min(f.call_count, limit) for f in functions}
    COMPILE_MONITOR.record_program_count(SCRIPT_SCOPE)
    if loops.has_run:
        COMPILE_MONITOR.call_counts[SCRIPT_SCOPE] = None


def _survey_script(job: FileJob) -> dict[str, Any]:
    COMPILE_MONITOR.start_listening()
    profiler = CallProfiler(Collector(job))
    loops = timed_loops.LoopTimer(profiler)
    _execute_script(job, loops)
    called = [function for function in profiler.functions.values() if function.call_count or function.compile_count]
    functions = [create_case_entry("Function", f.key, f.name, seconds=f.seconds, **f.origin) for f in called]
    rest = [create_case_entry("Rest", REST_KEY)] if COMPILE_MONITOR.has_events else []
    return {"cases": [*functions, *loops.list_cases(), *rest], "call_counts": COMPILE_MONITOR.call_counts}


def _run_cases(job: FileJob, collector: Collector) -> None:
    if job.perturbation or job.cases[0]["key"] == WHOLE_FILE_KEY:
        with collector.measure_once(WHOLE_FILE_KEY) if job.inspector else nullcontext():
            _execute_script(job, None)
        return
    start_time, profiler = read_active_time(), CallProfiler(collector)
    loops = timed_loops.LoopTimer(profiler)
    inspects_script = job.inspector and job.cases[0]["kind"] != "Function"
    with collector.measure_once(job.cases[0]["key"]) if inspects_script else nullcontext():
        _execute_script(job, loops)
    elapsed, profiles = read_active_time() - start_time - profiler.overhead_seconds, profiler.functions
    collector.values.update(loops.get_values())
    for index, case in enumerate(job.cases if not job.inspector else []):
        if case["key"] == REST_KEY:
            function_seconds = sum(profiles[key].seconds for key in case["functions"] if key in profiles)
            collector.values[REST_KEY] = {"time_run": elapsed - function_seconds}
        elif case["key"] in profiles:
            collector.values[case["key"]] = profiler.get_values(profiles[case["key"]], index)


def main() -> None:
    job, result_path = FileJob(**json.loads(sys.argv[1])), Path(sys.argv[2])
    CONNECTION.open(*map(int, sys.argv[3:]))
    original_main = sys.modules["__main__"]  # the script replaces this module, whose globals must stay alive
    result_path.write_text(json.dumps(task.measure_job(job, _run_cases) if job.cases else _survey_script(job)))
    del original_main


if __name__ == "__main__":
    main()
