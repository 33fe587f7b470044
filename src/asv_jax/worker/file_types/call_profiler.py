"""Times each jitted function that a script calls, and each eager loop and transformation.

Only outermost calls count: what runs inside one is part of it. JAX's own eager operations are not profiled.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial, wraps
from statistics import mean, median
from typing import Any

from asv_jax.worker import memory, timing
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types import call_sites
from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.import_hook import call_after_jax_import
from asv_jax.worker.file_types.proxy import Proxy, replace_jit
from asv_jax.worker.file_types.synchronization import wait_for_arrays
from asv_jax.worker.plans import find_largest_plan

CONTROL_FLOW = ("scan", "while_loop", "fori_loop", "cond", "switch", "map", "associative_scan")
TRANSFORMATIONS = ("grad", "value_and_grad", "vmap", "jacfwd", "jacrev", "jacobian", "hessian")
MAX_REPLAYED_SECONDS = 0.25  # a longer call keeps the times that it took in the script
MAX_REPLAYED_SHAPES = 8  # per function
OUTLIER_FACTOR, OUTLIER_SECONDS = 3, 0.02  # a call above factor * median + seconds does different work
REPLAY_TOLERANCE_SECONDS = 1e-3  # a replay is discarded if the median exceeds factor * replay + this


@dataclass
class ShapeTimings:
    """A function's calls with arguments of one shape."""

    warm: list[float] = field(default_factory=list)
    cold: list[float] = field(default_factory=list)  # calls that compiled, minus the compile time
    last_call: partial[Any] | None = None


@dataclass
class FunctionProfile:
    key: str
    name: str
    origin: dict[str, str]  # how a reproducer can find it
    call_count: int = 0
    compile_count: int = 0
    compile_seconds: float = 0.0
    seconds: float = 0.0  # the total, including compilation
    planned_bytes: list[int | None] = field(default_factory=list)  # of each program that it compiled
    shapes: dict[tuple[Any, ...], ShapeTimings] = field(default_factory=dict)


class CallProfiler:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.functions: dict[str, FunctionProfile] = {}
        self.seconds = 0.0  # in profiled calls
        self.overhead_seconds = 0.0  # in the profiler itself
        self._is_inside = False
        call_after_jax_import(self._patch_jax)

    def _patch_jax(self, jax: Any) -> None:
        self._tree_leaves, self._tracer_type = jax.tree_util.tree_leaves, jax.core.Tracer
        self._block_until_ready = jax.block_until_ready
        replace_jit(jax, self._wrap_jitted)
        for name in CONTROL_FLOW:
            setattr(jax.lax, name, self._wrap_control_flow(name, getattr(jax.lax, name)))
        for name in TRANSFORMATIONS:
            setattr(jax, name, self._wrap_transformation(name, getattr(jax, name)))

    def _get_profile(self, name: str, site: call_sites.CallSite, factory: str, wrapped: Any = None) -> FunctionProfile:
        key = name if name.endswith(str(site)) else f"{name} at {site}"
        if key not in self.functions:
            origin = {"made_by": factory, "made_of": str(getattr(wrapped, "__name__", ""))}
            self.functions[key] = FunctionProfile(key, name, origin)
        return self.functions[key]

    def _wrap_jitted(self, wrapped: Any, jitted: Any) -> Any:
        frame = call_sites.get_caller_frame()
        if call_sites.is_jax_frame(frame):
            return jitted
        site = call_sites.find_call_site(frame)
        name = call_sites.name_lambda(call_sites.get_name(wrapped), site)
        function = self._get_profile(name, site, "jax.jit", wrapped)
        return Proxy(jitted, partial(self._profile_call, function), partial(self._profile_stage, function))

    def _wrap_control_flow(self, name: str, original: Any) -> Any:
        @wraps(original)
        def profiled(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside or call_sites.is_jax_frame(frame := call_sites.get_caller_frame()):
                return original(*args, **kwargs)
            site = call_sites.find_call_site(frame)
            function = self._get_profile(f"{name} at {site}", site, f"jax.lax.{name}")
            return self._profile_call(function, original, args, kwargs)

        return profiled

    def _wrap_transformation(self, name: str, original: Any) -> Any:
        @wraps(original)
        def transform(*args: Any, **kwargs: Any) -> Any:
            transformed = original(*args, **kwargs)
            if self._is_inside or not args or not call_sites.is_user_frame(frame := call_sites.get_caller_frame()):
                return transformed
            site, title = call_sites.find_call_site(frame), f"{name}({call_sites.get_name(args[0])})"
            function = self._get_profile(call_sites.name_lambda(title, site), site, f"jax.{name}", args[0])
            profiled = wraps(transformed)(
                lambda *args, **kwargs: self._profile_call(function, transformed, args, kwargs)
            )
            setattr(profiled, call_sites.NAME_ATTRIBUTE, title)
            return profiled

        return transform

    def _profile_stage(
        self, function: FunctionProfile, stage: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._is_inside:
            return stage(*args, **kwargs)
        program_count, plan_index = COMPILE_MONITOR.program_count, len(COMPILE_MONITOR.planned_bytes)
        start_time = read_active_time()
        self._is_inside = True
        try:
            is_inspected = self.collector.job.inspector and stage.__name__ == "lower"
            with self.collector.measure_once(function.key) if is_inspected else nullcontext():
                return stage(*args, **kwargs)
        finally:
            self._is_inside, elapsed = False, read_active_time() - start_time
            function.compile_count += COMPILE_MONITOR.program_count > program_count
            function.planned_bytes += COMPILE_MONITOR.planned_bytes[plan_index:]
            function.compile_seconds += elapsed
            function.seconds += elapsed
            self.seconds += elapsed

    def _profile_call(
        self, function: FunctionProfile, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._is_inside:
            return target(*args, **kwargs)
        entry_time, inputs = read_active_time(), self._tree_leaves((args, kwargs))
        if any(isinstance(leaf, self._tracer_type) for leaf in inputs):
            return target(*args, **kwargs)
        signature = tuple([leaf if isinstance(leaf, str) else _get_shape_and_dtype(leaf) for leaf in inputs])
        if not function.call_count:
            memory.freeze_gc()
        self.overhead_seconds += read_active_time() - entry_time
        wait_for_arrays(inputs)  # pending computation belongs to the case "the rest"
        program_count, compile_start = COMPILE_MONITOR.program_count, COMPILE_MONITOR.seconds
        plan_index = len(COMPILE_MONITOR.planned_bytes)
        self._is_inside = True
        try:
            with self.collector.measure_once(function.key) if self.collector.job.inspector else nullcontext():
                start_time = read_active_time()
                output = target(*args, **kwargs)
                outputs = self._tree_leaves(output)
                if any(isinstance(leaf, self._tracer_type) for leaf in outputs):  # an unprofiled caller is tracing it
                    return output
                wait_for_arrays(outputs)
                end_time = read_active_time()
        finally:
            self._is_inside = False
        shape = function.shapes.setdefault(signature, ShapeTimings())
        if len(function.shapes) <= MAX_REPLAYED_SHAPES:
            shape.last_call = partial(target, *args, **kwargs)
        if COMPILE_MONITOR.program_count == program_count:
            shape.warm.append(end_time - start_time)
        else:  # with several programs, compilation and execution are interleaved
            compile_seconds = COMPILE_MONITOR.seconds - compile_start
            if COMPILE_MONITOR.program_count == program_count + 1:
                compile_seconds = COMPILE_MONITOR.last_end_time - start_time
            shape.cold.append(end_time - start_time - compile_seconds)
            function.planned_bytes += COMPILE_MONITOR.planned_bytes[plan_index:]
            function.compile_count += 1
            function.compile_seconds += compile_seconds
        function.call_count += 1
        function.seconds += end_time - start_time
        self.seconds += end_time - start_time
        self.overhead_seconds += read_active_time() - end_time
        return output

    def _replay_call(self, call: Callable[[], Any], call_index: int) -> float | None:
        """Time `call` again, or return None if its arguments were donated or it needs a context."""
        program_count, self._is_inside = COMPILE_MONITOR.program_count, True
        try:
            self._block_until_ready(call())
            has_recompiled = COMPILE_MONITOR.program_count != program_count
            return (
                None
                if has_recompiled
                else timing.time_call(lambda: self._block_until_ready(call()), call_index=call_index)
            )
        except Exception:
            return None

    def _estimate_run_time(self, shape: ShapeTimings, call_index: int) -> float:
        """Return the seconds per call. Calls amid other work are noisy, so the last is replayed in bursts."""
        durations = shape.warm or shape.cold
        median_time = estimate = median(durations)
        last_call = shape.last_call if median_time < MAX_REPLAYED_SECONDS else None
        if last_call and (replay_time := self._replay_call(last_call, call_index)):
            does_less_work = bool(shape.warm) and median_time > OUTLIER_FACTOR * replay_time + REPLAY_TOLERANCE_SECONDS
            estimate = median_time if does_less_work else replay_time
        outlier_threshold = OUTLIER_FACTOR * median_time + OUTLIER_SECONDS
        return mean(duration if duration > outlier_threshold else estimate for duration in durations)

    def get_values(self, function: FunctionProfile, case_index: int) -> dict[str, Any]:
        """Weight each shape equally, since a script with a time budget makes fewer calls of what became slower."""
        shapes = enumerate(function.shapes.values(), case_index * MAX_REPLAYED_SHAPES)
        times = [self._estimate_run_time(shape, call_index) for call_index, shape in shapes]
        return {
            "time_run": mean(times) if times else {"skipped": "not called"},
            "time_compile": function.compile_seconds / max(function.compile_count, 1),
            "track_calls": function.call_count,
            "track_compiles": function.compile_count,
            "track_planned_memory": find_largest_plan(function.planned_bytes),
        }


def _get_shape_and_dtype(leaf: Any) -> tuple[Any, Any]:
    shape = getattr(leaf, "shape", None)
    return (shape, getattr(leaf, "dtype", None)) if type(shape) is tuple else (None, None)
