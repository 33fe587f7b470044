"""Controlled perturbations of a run. Differences that they cause in its output do not indicate a wrong result.

old stream      `jax.random` gives the values that it gave before 0.5.0
fast clock      the clocks run faster, which shows which printed numbers are timings
nudge up, down  floats change by a few ULPs at each step, which shows how far rounding errors can grow
repeats         nothing changes, which shows whether an output is deterministic
no jit, float64 the same program is evaluated differently, which shows which of two outputs is correct
"""

from __future__ import annotations

import functools
import importlib
import time
import timeit
from collections.abc import Callable
from typing import Any

from asv_jax.worker.file_types.import_hook import call_after_jax_import
from asv_jax.worker.file_types.proxy import Proxy, replace_jit

LEGACY_PRNG, FAST_CLOCK, ULP_PERTURBATIONS = "old stream", "fast clock", ("nudge up", "nudge down")
REPEATS = tuple(f"repeat {number}" for number in range(8))  # a random boolean is rarely equal in all eight
REFERENCE_SETTINGS = {
    "no jit": "jax_disable_jit",
    "float64": "jax_enable_x64",
}  # each with the setting that it turns on
# Eager operations whose last bits depend on the implementation, by module.
INEXACT_FUNCTIONS = {
    "jax.numpy": "cos cumsum dot einsum exp linspace log matmul mean sin sqrt sum tanh",
    "jax.numpy.linalg": "cholesky eigh inv qr solve svd",
    "jax.random": "normal uniform",
}
CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
CLOCK_SPEEDUP = 17
PERTURBATION_ULPS = 4  # 16-bit types have too little precision for that, and change by one


def _speed_up_clocks() -> None:
    def scale_clock(clock: Callable[[], Any]) -> Callable[[], Any]:
        origin = clock()
        return lambda: origin + CLOCK_SPEEDUP * (clock() - origin)

    for name in (*CLOCKS, *(f"{clock}_ns" for clock in CLOCKS)):
        setattr(time, name, scale_clock(getattr(time, name)))
    importlib.reload(timeit)  # its defaults hold the old clock


def _perturb_ulps(direction: int, jax: Any) -> None:
    import numpy as np

    jnp, lax = jax.numpy, jax.lax

    def perturb_array(x: Any) -> Any:
        is_array = isinstance(x, (jax.Array, np.ndarray))
        if not is_array or not jnp.issubdtype(x.dtype, jnp.floating) or x.dtype.itemsize < 2:
            return x
        step = direction * float(jnp.finfo(x.dtype).eps) * (PERTURBATION_ULPS if x.dtype.itemsize > 2 else 1)
        unsigned_dtype = f"uint{8 * x.dtype.itemsize}"
        # One mantissa bit sets the direction for each value, so that directions vary as with real rounding.
        if isinstance(x, np.ndarray):
            return np.asarray(x * np.where(x.view(unsigned_dtype) & 16, 1 + step, 1 - step), x.dtype)
        return x * jnp.where(lax.bitcast_convert_type(lax.stop_gradient(x), unsigned_dtype) & 16, 1 + step, 1 - step)

    def perturb_tree(tree: Any) -> Any:
        leaves, structure = jax.tree_util.tree_flatten(tree)
        perturbed = list(map(perturb_array, leaves))
        return tree if all(a is b for a, b in zip(leaves, perturbed)) else structure.unflatten(perturbed)

    def perturb_result(function: Any) -> Any:
        return functools.wraps(function)(lambda *args, **kwargs: perturb_tree(function(*args, **kwargs)))

    def perturb_eager_result(function: Any) -> Any:
        """Skip traced results: perturbing every operation of a jitted function would far exceed real rounding."""

        @functools.wraps(function)
        def perturbed_function(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(result))
            return result if is_traced else perturb_tree(result)

        return perturbed_function

    def perturb_loop_body(loop: Any, body_index: int) -> Any:
        def perturbed_loop(*args: Any, **kwargs: Any) -> Any:
            arguments = [perturb_result(arg) if index == body_index else arg for index, arg in enumerate(args)]
            return loop(*arguments, **kwargs)

        return perturbed_loop

    def call_perturbed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return perturb_tree(function(*map(perturb_tree, args), **kwargs))

    replace_jit(
        jax, lambda _, jitted: Proxy(jitted, call_perturbed, lambda stage, args, kwargs: stage(*args, **kwargs))
    )
    jnp.array, jnp.asarray = perturb_result(jnp.array), perturb_result(jnp.asarray)
    for module_name, names in INEXACT_FUNCTIONS.items():
        module = importlib.import_module(module_name)
        for name in names.split():
            setattr(module, name, perturb_eager_result(getattr(module, name)))
    for name, body_index in (("scan", 0), ("while_loop", 1), ("fori_loop", 2)):
        setattr(lax, name, perturb_loop_body(getattr(lax, name), body_index))


def apply_perturbation(perturbation: str) -> None:
    if perturbation == LEGACY_PRNG:
        call_after_jax_import(lambda jax: jax.config.update("jax_threefry_partitionable", False))
    elif perturbation in REFERENCE_SETTINGS:
        call_after_jax_import(lambda jax: jax.config.update(REFERENCE_SETTINGS[perturbation], True))
    elif perturbation == FAST_CLOCK:
        _speed_up_clocks()
    elif perturbation in ULP_PERTURBATIONS:
        call_after_jax_import(functools.partial(_perturb_ulps, 1 if perturbation == ULP_PERTURBATIONS[0] else -1))
