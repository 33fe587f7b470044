"""Measures one metric of one case in a plain interpreter, and prints it. It shares no code with asv-jax.

The suite's module supplies only the program and its inputs. The arguments are the module, the class, the case's
parameters as a tuple, and the metric.
"""

import ast
import ctypes
import importlib
import os
import re
import statistics
import sys
import tempfile
import time
import types
from pathlib import Path

import jax
import numpy as np

MEASUREMENT_SECONDS = 0.3


def relative_error(output, reference):
    actual, expected = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree_util.tree_leaves(x)]) for x in (output, reference)
    )
    return np.linalg.norm(actual.astype(expected.dtype) - expected) / np.linalg.norm(expected)


class Workload:
    param_names, donate, host_devices, library, jit, x64 = (), (), 1, "jax", True, False
    need = staticmethod(importlib.import_module)

    def inputs(self, rng):
        return ()

    def place(self, *inputs):
        return jax.device_put(inputs) if self.library == "jax" else inputs

    def build(self):
        return jax.jit(self.compute, donate_argnums=self.donate) if self.jit and self.library == "jax" else self.compute

    def error(self, output, reference):
        return relative_error(output, reference)

    def call(self):
        output = self.function(*self.arguments)
        if self.library == "jax":
            output.block_until_ready() if isinstance(output, jax.Array) else jax.block_until_ready(output)
        if self.donate:
            self.arguments[0] = output
        return output


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_run_time(case):
    case.call()
    deadline, timings = time.perf_counter() + MEASUREMENT_SECONDS, []
    while time.perf_counter() < deadline:
        timings.append(time_call(case.call))
    return statistics.median(timings)


def measure_compile_time(case):
    jax.jit(lambda x: x + 1)(np.float32(0))
    return time_call(lambda: case.function.lower(*case.arguments).compile())


def measure_peak_memory(case):
    def read_status_bytes(field):
        return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    case.call()
    time.sleep(0.05)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status_bytes("VmRSS")
    case.call()
    return read_status_bytes("VmHWM") - before


def measure_allocated(case):
    import memray

    case.call()
    with tempfile.TemporaryDirectory() as directory:
        with memray.Tracker(f"{directory}/log"):
            case.call()
        return sum(max(record.size, 0) for record in memray.FileReader(f"{directory}/log").get_allocation_records())


def measure_error(case):
    wide = [array.astype("float64") if array.dtype.kind == "f" else array for array in case.host_inputs]
    return case.error(case.call(), [np.asarray(leaf) for leaf in jax.tree_util.tree_leaves(case.reference(*wide))])


def main(module, owner, params, metric):
    names = {"relative_error": relative_error, "tracked": lambda *_, **__: lambda method: method}
    sys.modules["asv_jax.worker.workload"] = types.SimpleNamespace(Workload=Workload, SkipNotImplemented=None, **names)
    case = getattr(importlib.import_module(f"benchmarks.{module}"), owner)()
    vars(case).update(zip([*case.param_names, "device"], ast.literal_eval(params), strict=True))
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={case.host_devices}"
    jax.config.update("jax_enable_x64", bool(case.x64))
    case.host_inputs = [np.asarray(array) for array in case.inputs(np.random.default_rng(0))]
    case.arguments, case.function = list(jax.block_until_ready(case.place(*case.host_inputs))), case.build()
    collectors = {
        "run": measure_run_time,
        "compile": measure_compile_time,
        "peakmem": measure_peak_memory,
        "allocated": measure_allocated,
        "error": measure_error,
    }
    print(collectors[metric](case))


if __name__ == "__main__":
    main(*sys.argv[1:])
