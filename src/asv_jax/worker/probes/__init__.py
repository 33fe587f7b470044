"""The suite that `asv-jax doctor` runs: one kernel for each source of timing noise."""

from __future__ import annotations

from typing import Any

from asv_jax.worker.workload import Workload

MATRIX_SIZES = {"arithmetic": 500, "memory traffic": 2000, "dispatch": 2}


class Probe(Workload):
    params = list(MATRIX_SIZES)
    param_names = ["kernel"]
    kernel: str
    # Each process takes a second to start a GPU, and the self-test has already checked its clock.
    exists = property(lambda self: self.device == "cpu" or self.kernel == "memory traffic")

    def inputs(self, rng: Any) -> list[Any]:
        return [rng.random((MATRIX_SIZES[self.kernel],) * 2, "float32")]

    def compute(self, *arguments: Any) -> Any:
        (x,) = arguments
        return x @ x if self.kernel == "arithmetic" else x + x
