"""The base class of JAX workloads."""

from __future__ import annotations

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented

from asv_jax.worker import backend, memory, plans
from asv_jax.worker.clock import read_active_time
from asv_jax.worker.interleaving import CONNECTION, Section
from asv_jax.worker.timing import time_call

DEVICES = ["cpu", "gpu"]
LONG_CALL_SECONDS = 2.0  # a first call this long is a valid sample, since its startup cost is negligible


def _cast_to_double(array: Any) -> Any:
    return np.asarray(array).astype("complex128" if np.iscomplexobj(array) else "float64")


def _compute_squared_error(output: Any, reference: Any) -> float:
    """In float64, since differences and squares of integers wrap around, and booleans have none."""
    errors = np.abs(_cast_to_double(output) - _cast_to_double(reference))
    if all(np.asarray(array).dtype.kind in "iu" for array in (output, reference)):
        errors = np.maximum(errors, np.asarray(output) != reference)  # float64 cannot tell all integers apart
    return float(np.square(errors).sum())


def relative_error(output: Any, reference: Any) -> float:
    outputs, references = jax.tree_util.tree_leaves(output), jax.tree_util.tree_leaves(reference)
    shapes = [list(map(np.shape, leaves)) for leaves in (outputs, references)]
    if not outputs or shapes[0] != shapes[1]:
        raise ValueError(f"the output has the shapes {shapes[0]}, and the reference {shapes[1]}")
    squared_norm = sum(np.square(np.abs(_cast_to_double(leaf))).sum() for leaf in references)
    return float(np.sqrt(sum(map(_compute_squared_error, outputs, references)) / (squared_norm or 1.0)))


class Workload(ABC):
    """Define `inputs`, `reference` and `compute`. Each parameter is an attribute, and `device` is added last."""

    params: Any = []
    param_names: list[str] = []
    device: str

    cliffs: list[tuple[str, Any, Any]] = []  # (parameter, the value that may be far slower, its reference value)
    stands_for = ""  # the kind of user whose programs are like this one, such as "statistics"
    host_devices = 1
    donate: tuple[int, ...] = ()  # a donated argument is replaced by the output after each call

    array_directory: Path | None = None  # where the worker keeps this case's arrays
    checking = True  # one process in each run is enough
    checks_later = False  # the worker checks the output after timing, since checking disturbs threads and the heap
    cold = False  # whether the worker will read the two times below
    compile_seconds = 0.0
    first_call_seconds = 0.0
    _case: tuple[Any, ...] | None = None
    _run_seconds: float | None = None
    _unchecked: tuple[Any, list[Any]] | None = None

    def __init_subclass__(cls) -> None:
        if "device" not in cls.param_names:
            axes = cls.params if not cls.params or isinstance(cls.params[0], (list, tuple)) else [cls.params]
            cls.params, cls.param_names = [*axes, DEVICES], [*cls.param_names, "device"]

    # A workload overrides these with plain values, or with properties where they depend on parameters.
    exists: Any = True  # False for combinations of parameters that make no sense
    large: Any = False  # on a CPU, run only when asked for
    full_only: Any = False  # the same on any device
    headline: Any = 0  # on a GPU, the cases with 1 are measured first, then those with 2, and so on
    library: Any = "jax"  # the package that a change is attributed to
    jit: Any = True
    x64: Any = False
    tolerance: Any = 1e-4  # a larger relative error fails the case
    memory_needed: Any = 0  # bytes
    tools: Any = ""  # a set of programs to add to the environment

    def inputs(self, rng: np.random.Generator) -> Sequence[Any]:
        """Return NumPy arrays, which are created once and given to every release."""
        return ()

    def reference(self, *inputs: Any) -> Any:
        """Return the expected output, computed in NumPy from inputs widened to float64."""
        return None

    @abstractmethod
    def compute(self, *arguments: Any) -> Any:
        """The work to measure."""

    def place(self, *inputs: Any) -> Sequence[Any]:
        """Turn the inputs into `compute`'s arguments."""
        return [jax.device_put(array) for array in inputs] if self.library == "jax" else inputs

    def build(self) -> Callable[..., Any]:
        return jax.jit(self.compute, donate_argnums=self.donate) if self.jitted else self.compute

    def error(self, output: Any, reference: Any) -> float:
        return relative_error(output, reference)

    @staticmethod
    def need(module: str) -> Any:
        """Import an optional library, or skip the case."""
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as missing:
            raise SkipNotImplemented(f"{missing.name} is not installed") from None

    @property
    def jitted(self) -> bool:
        return bool(self.jit) and self.library == "jax"

    def applies(self, method: str) -> bool:
        """Return whether this case exists and has the metric that `method` measures."""
        if self.device == "gpu" and self.library not in ("jax", "cupy"):
            return False
        if self.library == "cupy" and (self.device == "cpu" or method == "track_allocated"):
            return False
        if method == "track_error":
            return bool(self.exists) and type(self).reference is not Workload.reference
        return bool(self.exists) and (self.jitted or method not in ("time_compile", "track_planned_memory"))

    def bind(self, *params: Any) -> None:
        vars(self).update(zip(self.param_names, params))

    def make_arrays(self) -> tuple[list[Any], list[Any]]:
        inputs = [np.asarray(array) for array in self.inputs(np.random.default_rng(0))]
        widened_inputs = [array.astype("float64") if array.dtype.kind == "f" else array for array in inputs]
        return inputs, [np.asarray(leaf) for leaf in jax.tree_util.tree_leaves(self.reference(*widened_inputs))]

    def _arrays(self) -> tuple[list[Any], list[Any]]:
        if self.array_directory is None:
            return self.make_arrays()
        inputs = [np.load(path) for path in sorted(self.array_directory.glob("input-*.npy"))]
        return inputs, [np.load(path, mmap_mode="r") for path in sorted(self.array_directory.glob("reference-*.npy"))]

    def configure(self) -> None:
        if self.host_devices > 1:
            flag = f"--xla_force_host_platform_device_count={self.host_devices}"
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}"
        if self.x64:
            jax.config.update("jax_enable_x64", True)

    def require_device(self) -> None:
        if self.library == "jax":
            jax.devices()  # initialises the backend
            backend.require_device(self.device)

    def setup(self, *params: Any) -> None:
        """Compile, warm up and check the output, once in each process."""
        if self._case == params:
            return
        self.bind(*params)
        if not self.applies("time_run"):
            raise SkipNotImplemented("there is no such case")
        if self._case is None:
            self.configure()
        inputs, reference = self._arrays()
        self.require_device()
        self.arguments = list(jax.block_until_ready(self.place(*inputs)))
        del inputs
        if self.cold and self.library == "jax":  # starting the compiler is not this workload's cost
            jax.jit(lambda x: x + 1)(np.float32(0)).block_until_ready()
        with CONNECTION.run_section(Section.TIMED, enabled=self.cold):
            start = read_active_time()
            self.function = self.build()
            if self.jitted:
                self.compiled = self.function.lower(*self.arguments).compile()  # type: ignore[attr-defined]
                self.compile_seconds = read_active_time() - start
            with CONNECTION.run_section(Section.TIMED, enabled=self.jitted):  # a long first call gives the run time
                output = self.call()
                self.first_call_seconds = read_active_time() - start
        run_seconds = self.first_call_seconds - self.compile_seconds
        is_long = self.jitted and run_seconds > max(LONG_CALL_SECONDS, 20 * self.compile_seconds)
        self._run_seconds = run_seconds if is_long else None
        self._case = params
        if self.checking:
            self._unchecked = self.keep(output), reference
            if not self.checks_later:
                self.check_first_output()

    def keep(self, output: Any) -> Any:
        """Return `output`, copied if later calls may overwrite its buffers."""
        if self.donate:
            return jax.tree_util.tree_map(jax.numpy.copy, output)
        return output.copy() if isinstance(output, np.ndarray) else output

    def check_first_output(self) -> None:
        if self._unchecked:
            self.check(*self._unchecked)
            self._unchecked = None

    def check(self, output: Any, reference: list[Any]) -> None:
        self.measured_error = self.error(output, reference) if reference else 0.0
        if not self.measured_error <= self.tolerance:
            raise ValueError(f"wrong output: relative error {self.measured_error:.3g}, over {self.tolerance:g}")

    def call(self) -> Any:
        output = self.function(*self.arguments)
        if self.library == "cupy":
            self.need("cupy").cuda.Device().synchronize()
        elif self.library == "jax":
            # The tree walk in jax.block_until_ready costs more than a small call does.
            output.block_until_ready() if hasattr(output, "block_until_ready") else jax.block_until_ready(output)
            for index in self.donate:
                self.arguments[index] = output
        return output

    def time(self, call: Callable[[], object], quick: bool = False) -> float:
        """Return the seconds per call. `self.call` is timed once per process, however many metrics need it."""
        if call != self.call:
            return time_call(call, once=quick)
        if self._run_seconds is None:
            self._run_seconds = time_call(call, once=quick)
        return self._run_seconds

    def peak(self, call: Callable[[], object]) -> int:
        if self.library == "cupy":
            pool = self.need("cupy").get_default_memory_pool()
            pool.free_all_blocks()
            before = pool.total_bytes()
            call()
            return int(pool.total_bytes() - before)
        return memory.measure_device_peak(call) if self.device == "gpu" else memory.measure_host_peak(call)

    def time_run(self, *params: Any) -> None:
        self.call()

    def time_compile(self, *params: Any) -> None:
        """The worker takes this from `setup`, where no cache can serve it. This is for profiling."""
        jax.clear_caches()
        self.build().lower(*self.arguments).compile()  # type: ignore[attr-defined]

    def peakmem_run(self, *params: Any) -> None:
        self.call()

    def track_allocated(self, *params: Any) -> int:
        total = memory.measure_allocations(self.call)
        if self.device == "gpu" and self.jitted:  # device buffers, which memray does not see
            plan = self.compiled.memory_analysis()
            if plan is None:
                raise SkipNotImplemented("this device's compiler does not report its buffers")
            total += plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return total

    def track_planned_memory(self, *params: Any) -> int:
        planned_bytes = plans.read_planned_bytes(self.compiled.memory_analysis)
        if planned_bytes is None:
            raise SkipNotImplemented(plans.NO_PLAN_REASON)
        return planned_bytes

    def track_error(self, *params: Any) -> float:
        return self.measured_error

    track_allocated.unit = "bytes"  # type: ignore[attr-defined]
    track_planned_memory.unit = "bytes"  # type: ignore[attr-defined]
    track_error.unit = "relative error"  # type: ignore[attr-defined]


def tracked(unit: str, *, rule: str = "", higher_is_better: bool | None = None) -> Callable[[Any], Any]:
    """Set a `track_` method's `unit` and, if the unit does not imply one, the metric whose `rule` applies.

    With `rule="none"` it is charted but never tested for changes. Lower is better, unless the unit is a rate.
    """

    def set_attributes(method: Any) -> Any:
        method.unit, method.rule, method.higher_is_better = unit, rule, higher_is_better
        return method

    return set_attributes
