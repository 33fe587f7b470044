"""Small tasks that check whether a build can use the accelerator, and whether measurements on it are valid."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from asv_jax.worker import backend, memory
from asv_jax.worker.timing import time_call

# Array lengths whose byte sizes lie between those that XLA's default allocator rounds to.
ELEMENT_COUNTS = (800_000, 9_000_000, 20_000_000)
BUSY_SECONDS = 1.5  # under load, after which a GPU's clocks have ramped up


def start_device(setting: str = "") -> dict[str, Any]:
    """Compile and run one addition on JAX's default device. Raise LookupError if JAX does not know `setting`."""
    import jax

    if setting and setting.lower() not in jax.config.values:
        raise LookupError(f"JAX has no setting {setting}")
    if jax.jit(lambda x: x + 1)(1) != 2:
        raise ValueError("the device does not add correctly")
    return {"platform": backend.get_platform(), "kind": jax.devices()[0].device_kind, "count": jax.local_device_count()}


def measure_known_allocations() -> dict[str, Any]:
    """Return the output size and the measured `peakmem`, in bytes, of calls whose only buffer is their output."""
    import jax
    import numpy as np

    pairs = []
    for size in ELEMENT_COUNTS:
        double, x = jax.jit(lambda x: x + x), jax.device_put(np.ones(size, "float32"))
        call = partial(lambda double, x: double(x).block_until_ready(), double, x)
        call()
        pairs.append([x.nbytes, memory.measure_device_peak(call)])
    return {"pairs": pairs}


def measure_clock_stability() -> dict[str, Any]:
    """Time one matrix product in a fresh process, and again after `BUSY_SECONDS` of load."""
    import jax
    import numpy as np

    square, x = jax.jit(lambda x: x @ x), jax.device_put(np.random.default_rng(0).random((2000, 2000), "float32"))

    def call() -> None:
        square(x).block_until_ready()

    call()
    fresh_seconds, deadline = time_call(call), time.perf_counter() + BUSY_SECONDS
    while time.perf_counter() < deadline:
        call()
    return {"fresh": fresh_seconds, "busy": time_call(call)}


TASKS: dict[str, Any] = {
    "start_device": start_device,
    "known_allocations": measure_known_allocations,
    "clock_steadiness": measure_clock_stability,
}
