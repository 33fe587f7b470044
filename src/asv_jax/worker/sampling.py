"""Takes one process's samples of one case."""

from __future__ import annotations

import hashlib
import importlib
import math
import pickle
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from asv_runner.benchmarks import time as asv_timing
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import _get_benchmark

from asv_jax.worker import backend, compile_cache
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.interleaving import CONNECTION, Section
from asv_jax.worker.timing import create_device_barrier, is_asynchronous, time_call

# A benchmark that sets one of these has chosen how it is to be timed, and asv_runner times it.
TIMING_ATTRIBUTES = ("number", "repeat", "warmup_time", "sample_time", "timer")
BUILTIN_TRACK_METHODS = ("track_allocated", "track_planned_memory", "track_error")


def get_workload(benchmark: Any) -> Any:
    """Return the `Workload` that `benchmark` is a method of, or None."""
    module = sys.modules.get("asv_jax.worker.workload")
    owner = getattr(benchmark.func, "__self__", None)
    return owner if module and isinstance(owner, module.Workload) else None


@dataclass
class Case:
    benchmark: Any  # asv_runner's, for the first of `methods`
    methods: list[str]
    workload: Any
    directory: Path  # where `prepare_case` saves the inputs of each sample

    @property
    def params(self) -> tuple[Any, ...]:
        return tuple(self.benchmark._build_params())

    def set_up(self, cold: bool = False) -> None:
        """As in asv, NotImplementedError skips a case from its set-up, and fails it from anywhere else."""
        if self.params[len(self.params) - len(self.benchmark.params) :] in self.benchmark._skip_tuples:
            raise SkipNotImplemented("listed in skip_params")
        if self.workload:
            self.workload.array_directory, self.workload.cold = self.directory, cold
        elif self.benchmark.setup_cache_key is not None:
            self.benchmark.set_cache(pickle.loads(Path("cache.pickle").read_bytes()))
        try:
            for setup in self.benchmark._setups:
                setup(*self.params)
        except NotImplementedError as reason:
            # JAX raises this too, and an operation that a release lacks is a failure of a workload.
            if self.workload:
                raise
            raise SkipNotImplemented(str(reason)) from None


def load_case(request: dict[str, Any]) -> Case:
    module = importlib.import_module(request["module"])
    owner = getattr(module, request["owner"]) if request["owner"] else None
    method = request["methods"][0]
    benchmark = _get_benchmark(method, module, owner, getattr(owner or module, method))
    benchmark.set_param_idx(request["index"])
    benchmark._attr_sources.insert(0, type("Overrides", (), request.get("attributes", {})))
    return Case(benchmark, request["methods"], get_workload(benchmark), Path(request["directory"]))


def prepare_case(case: Case) -> dict[str, Any]:
    """Save the inputs that all samples of `case` share in the working directory."""
    if not case.workload:
        Path("cache.pickle").write_bytes(pickle.dumps(case.benchmark.do_setup_cache()))
        return {}
    import numpy as np

    case.workload.bind(*case.params)
    for role, arrays in zip(("input", "reference"), case.workload.make_arrays()):
        for index, array in enumerate(arrays):
            # Cases often share their largest arrays, so each is stored once, under its hash.
            digest = hashlib.sha1(np.ascontiguousarray(array).data).hexdigest()
            shared_path = Path("..", f"{digest}-{array.dtype}-{array.shape}.npy")
            if not shared_path.exists():
                np.save("temporary.npy", array)
                Path("temporary.npy").replace(shared_path)
            link = Path(f"{role}-{index:03}.npy")
            link.unlink(missing_ok=True)
            link.symlink_to(shared_path)
    return {}


def _is_custom_track_method(method: str) -> bool:
    return method.startswith("track_") and method not in BUILTIN_TRACK_METHODS


def sample_case(case: Case, quick: bool, check: bool, cache: str | None, may_wait: bool) -> dict[str, Any]:
    """A `track_` method may return a time from its set-up. In a workload, that takes code that `may_wait`."""
    if case.workload:
        case.workload.checking = check or "track_error" in case.methods
        is_self_timed = may_wait and any(map(_is_custom_track_method, case.methods))
    else:
        is_self_timed = case.benchmark.type == "track"
    with CONNECTION.run_section(Section.EXCLUSIVE, enabled=is_self_timed):
        values = _sample_workload(case, quick) if case.workload else _sample_ordinary(case, quick, cache)
    return {"values": values, "device": backend.get_device() or "cpu"}


def try_measure(measure: Any) -> float | dict[str, str]:
    """Return the result of `measure`, or {error kind: reason} if it has no finite value."""
    try:
        value = float(measure())
    except SkipNotImplemented as reason:
        return {"skipped": str(reason) or "the benchmark skipped itself"}
    return value if math.isfinite(value) else {"lacks": f"the benchmark returned {value}"}


def _sample_workload(case: Case, quick: bool) -> dict[str, Any]:
    """Measure timed methods first, before any other measurement has run threads or reconfigured the allocator."""
    workload = case.workload
    workload.checks_later = True
    case.set_up(cold=any(method == "time_compile" or "first_call" in method for method in case.methods))

    def measure_method(method: str) -> float | dict[str, str]:
        call = workload.call if method == "time_run" else partial(getattr(workload, method), *case.params)
        if method == "time_compile":
            return float(workload.compile_seconds)
        if method.startswith("time_"):
            return try_measure(partial(workload.time, call, quick))
        with CONNECTION.run_section(Section.EXCLUSIVE, enabled=_is_custom_track_method(method)):
            return try_measure(partial(workload.peak, call) if method.startswith("peakmem_") else call)

    # A workload's own `track_` methods may time something. memray patches the allocator, so it goes last.
    last_methods = [method for method in case.methods if method.startswith("peakmem_") or method == "track_error"]
    last_methods += [method for method in case.methods if method == "track_allocated"]
    first_methods = sorted(set(case.methods) - set(last_methods), key=lambda method: not method.startswith("time_"))
    values = {method: measure_method(method) for method in first_methods}
    workload.check_first_output()
    values.update({method: measure_method(method) for method in last_methods})
    case.benchmark.do_teardown()
    return values


def _sample_ordinary(case: Case, quick: bool, cache: str | None) -> dict[str, Any]:
    benchmark = case.benchmark
    is_timed = benchmark.type == "time" and hasattr(benchmark, "rounds")
    with compile_cache.use_cache(cache if is_timed else None):
        case.set_up()
        barrier = create_device_barrier() if is_timed else None
    try:
        value = try_measure(partial(_time_ordinary, case, quick, barrier) if is_timed else benchmark.do_run)
    finally:
        benchmark.do_teardown()
    return {case.methods[0]: value}


def _time_with_asv_runner(benchmark: Any) -> float:
    """The processes of a round alternate between asv's samples, each of which starts with `redo_setup`."""
    redo_setup = benchmark.redo_setup

    def wait_and_set_up() -> None:
        CONNECTION.let_others_run()
        redo_setup()

    benchmark._load_vars()
    benchmark.redo_setup, asv_timing.wall_timer = wait_and_set_up, read_active_time
    with CONNECTION.run_section(Section.EXCLUSIVE):
        return float(statistics.median(benchmark.do_run()["samples"]))


def _time_ordinary(case: Case, quick: bool, barrier: Callable[[], object] | None) -> float:
    benchmark = case.benchmark
    sources, function = benchmark._attr_sources, benchmark.func
    is_raw = case.methods[0].lower().startswith("timeraw")

    def set_up_again() -> None:
        benchmark.do_teardown()
        benchmark.do_setup()

    def call_and_wait(*params: Any) -> None:
        function(*params)
        assert barrier
        barrier()

    if not quick and not is_raw:  # the first call warms up, and may be the first use of JAX
        if not barrier:
            function(*case.params)
            set_up_again()
            barrier = create_device_barrier()
        if barrier and not is_asynchronous(partial(function, *case.params), barrier, set_up_again):
            barrier = None
    if barrier and not is_raw:
        benchmark.func = call_and_wait

    if is_raw:  # each timing is a fresh process already
        sources.append(type("Once", (), {"repeat": 1, "warmup_time": 0, "min_run_count": 1}))
    if any(getattr(source, name, None) is not None for source in sources for name in TIMING_ATTRIBUTES):
        if quick:
            sources.insert(0, type("Quick", (), {"number": 1, "repeat": 1, "warmup_time": 0}))
        return _time_with_asv_runner(benchmark)
    before = set_up_again if benchmark._setups or benchmark._teardowns else None
    return time_call(partial(benchmark.func, *case.params), before=before, once=quick)
