"""Records the programs that this process compiles, and the tracing, lowering and compile times that JAX reports."""

from __future__ import annotations

import sys
from time import perf_counter
from typing import Any

from asv_jax.worker.clock import CLOCK
from asv_jax.worker.file_types.import_hook import call_after_jax_import
from asv_jax.worker.file_types.job import CallCounts
from asv_jax.worker.plans import read_planned_bytes

EVENT_PREFIX = "/jax/core/compile/"
FINAL_EVENT_SUFFIX = "backend_compile_duration"


class CompileMonitor:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.program_count = 0
        self.last_end_time = 0.0  # of the latest event, on the active clock
        self.planned_bytes: list[int | None] = []  # each program's temporary memory, if its compiler reports that
        self.call_counts: CallCounts = {}
        self._spans: list[tuple[float, float]] = []
        self._is_listening = False

    @property
    def has_events(self) -> bool:
        """Whether JAX has been given any computation. Even an eager operation is compiled once."""
        return bool(self._spans)

    def start_listening(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            call_after_jax_import(lambda jax: jax.monitoring.register_event_duration_secs_listener(self._handle_event))

    def record_plans(self) -> None:
        call_after_jax_import(self._wrap_compiler)

    def _wrap_compiler(self, _: Any) -> None:
        compiler: Any = sys.modules.get("jax._src.compiler")
        compile_program = getattr(compiler, "compile_or_get_cached", None)

        def compile_and_record(*arguments: Any, **options: Any) -> Any:
            assert compile_program
            executable = compile_program(*arguments, **options)
            self.planned_bytes.append(read_planned_bytes(lambda: executable.get_compiled_memory_stats()))
            return executable

        if compile_program:
            compiler.compile_or_get_cached = compile_and_record

    def record_program_count(self, scope: str, count: int | None = None) -> None:
        """Record that `scope` compiled `count` programs, which by default are all so far."""
        self.call_counts[scope] = {f"programs compiled by {scope}": self.program_count if count is None else count}

    def _handle_event(self, event: str, seconds: float, **_: Any) -> None:
        if not event.startswith(EVENT_PREFIX):
            return
        end = perf_counter()
        start, self.last_end_time = CLOCK.to_active_time(end - seconds), CLOCK.to_active_time(end)
        # Tracing a function includes tracing its callees, whose events have been counted already.
        while self._spans and self._spans[-1][0] >= start:
            inner_start, inner_end = self._spans.pop()
            self.seconds -= inner_end - inner_start
        self._spans.append((start, self.last_end_time))
        self.seconds += self.last_end_time - start
        self.program_count += event.endswith(FINAL_EVENT_SUFFIX)


COMPILE_MONITOR = CompileMonitor()
