"""Times one iteration of each loop that a script runs for a fixed time, since its total time is constant.

Such a loop is a case only if it is mostly eager operations. Otherwise the functions that it calls are the cases.
"""

from __future__ import annotations

import ast
import timeit
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types import call_sites
from asv_jax.worker.file_types.call_profiler import CallProfiler
from asv_jax.worker.file_types.job import CaseEntry, create_case_entry

CLOCKS = {"time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "process_time", "default_timer", "now"}
HOOK_NAME = "__asv_jax_pass__"


def _reads_clock(test: ast.AST) -> bool:
    called = (node.func for node in ast.walk(test) if isinstance(node, ast.Call))
    return any(getattr(function, "attr", getattr(function, "id", "")) in CLOCKS for function in called)


def _has_time_budget(loop: ast.While) -> bool:
    """Return whether `loop` tests the clock, or a variable that it sets from the clock."""
    tests = [loop.test, *(node.test for node in loop.body if isinstance(node, ast.If))]
    assignments = (node for node in loop.body if isinstance(node, (ast.Assign, ast.AugAssign)) and _reads_clock(node))
    clock_names = {part.id for node in assignments for part in ast.walk(node) if isinstance(part, ast.Name)}
    tested_names = {part.id for test in tests for part in ast.walk(test) if isinstance(part, ast.Name)}
    return any(map(_reads_clock, tests)) or bool(clock_names & tested_names)


@dataclass
class _LoopTimings:
    runs: list[list[float]] = field(default_factory=list)  # for each run of the loop, its iterations' durations
    seconds: float = 0.0
    profiled_seconds: float = 0.0


class LoopTimer:
    def __init__(self, profiler: CallProfiler) -> None:
        self.profiler = profiler
        self._loops: dict[str, _LoopTimings] = {}
        self._iteration_starts: dict[str, tuple[float, float]] = {}  # of each loop's current iteration

    @property
    def has_run(self) -> bool:
        return bool(self._loops)

    def _read_clocks(self) -> tuple[float, float]:
        return read_active_time() - self.profiler.overhead_seconds, self.profiler.seconds

    def _record_iteration(self, key: str, start: tuple[float, float]) -> None:
        loop, (now, profiled_seconds) = self._loops[key], self._read_clocks()
        loop.runs[-1].append(now - start[0])
        loop.seconds += now - start[0]
        loop.profiled_seconds += profiled_seconds - start[1]

    def _start_run(self, key: str) -> None:
        self._loops.setdefault(key, _LoopTimings()).runs.append([])
        self._iteration_starts.pop(key, None)

    def _handle_hook(self, key: str, is_start: bool) -> bool:
        """Called before a loop, with `is_start`, and before each evaluation of its condition."""
        if is_start:
            self._start_run(key)
        else:
            if key in self._iteration_starts:
                self._record_iteration(key, self._iteration_starts[key])
            self._iteration_starts[key] = self._read_clocks()
        return True

    def instrument_module(self, tree: ast.Module, module: ModuleType) -> None:
        setattr(module, HOOK_NAME, self._handle_hook)
        _HookInserter(Path(str(module.__file__)).name).visit(tree)
        ast.fix_missing_locations(tree)
        autorange = timeit.Timer.autorange

        def timed_autorange(timer: timeit.Timer, *args: Any, **kwargs: Any) -> tuple[int, float]:
            key, start = f"autorange at {call_sites.find_call_site(call_sites.get_caller_frame())}", self._read_clocks()
            number, seconds = autorange(timer, *args, **kwargs)
            self._start_run(key)
            self._record_iteration(key, start)
            self._loops[key].runs[-1] = [seconds / number]
            return number, seconds

        timeit.Timer.autorange = timed_autorange  # type: ignore[method-assign, assignment]

    def list_cases(self) -> list[CaseEntry]:
        eager = {key: loop for key, loop in self._loops.items() if loop.profiled_seconds < loop.seconds / 2}
        return [create_case_entry("Loop", key, seconds=loop.seconds) for key, loop in eager.items()]

    def get_values(self) -> dict[str, dict[str, float]]:
        medians = {key: [median(run) for run in loop.runs if run] for key, loop in self._loops.items()}
        return {key: {"time_run": sum(times) / len(times)} for key, times in medians.items() if times}


class _HookInserter(ast.NodeTransformer):
    def __init__(self, file_name: str) -> None:
        self.file_name = file_name

    def visit_While(self, loop: ast.While) -> list[ast.stmt]:
        self.generic_visit(loop)
        if not _has_time_budget(loop):
            return [loop]

        def create_hook_call(is_start: bool) -> ast.expr:
            key = f"loop at {self.file_name}:{loop.lineno}"
            return ast.Call(ast.Name(HOOK_NAME, ast.Load()), [ast.Constant(key), ast.Constant(is_start)], [])

        loop.test = ast.BoolOp(ast.And(), [create_hook_call(False), loop.test])
        return [ast.Expr(create_hook_call(True)), loop]
