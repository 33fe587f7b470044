"""Inspects one call of a case: the programs that it runs, a trace or a profile."""

from __future__ import annotations

import cProfile
import os
import pstats
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from asv_jax.worker.file_types.import_hook import call_after_jax_import
from asv_jax.worker.sampling import Case


def create_warm_call(case: Case) -> Callable[[], object]:
    case.set_up()
    call: Callable[[], object] = partial(case.benchmark.func, *case.params)
    if case.workload and case.methods[0].startswith("track_"):  # which may only read a value stored by setup
        call = case.workload.call
    call()
    return call


def profile_case(case: Case, to: str) -> dict[str, Any]:
    call = create_warm_call(case)
    profiler = cProfile.Profile()
    profiler.runcall(call)
    pstats.Stats(profiler).strip_dirs().dump_stats(to)  # stored profiles must hold no paths
    return {}


def describe_system() -> dict[str, Any]:
    import jax

    return {"text": jax.print_environment_info(return_string=True)}


@contextmanager
def _record_trace(output_directory: str) -> Iterator[dict[str, Any]]:
    """Save a JAX profiler trace in `output_directory`."""
    import jax

    with jax.profiler.trace(output_directory):
        yield {}


def _format_equations(jaxpr: Any, indent: str = "") -> Iterator[str]:
    """Yield the equations of `jaxpr` without variable names. JAX's own format changes between releases."""
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        name = equation.primitive.name.replace("pjit", "jit")
        inputs, outputs = (
            ", ".join(f"{getattr(v.aval, 'dtype', 'token')}{list(getattr(v.aval, 'shape', ()))}" for v in variables)
            for variables in (equation.invars, equation.outvars)
        )
        values = [v for value in equation.params.values() for v in (value if type(value) is tuple else [value])]
        nested_jaxprs = [value for value in values if hasattr(getattr(value, "jaxpr", value), "eqns")]
        scalars = {key: value for key, value in sorted(equation.params.items()) if type(value) in (int, bool) and value}
        yield f"{indent}{outputs} = {name}({inputs}) {scalars if scalars and name != 'jit' else ''}".rstrip()
        for body in nested_jaxprs:
            yield from _format_equations(body, indent + "  ")


def _record_programs(output_directory: str) -> AbstractContextManager[dict[str, Any]]:
    """XLA reads its flags once, so this must be called before the case is set up."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to='{output_directory}'"
    return _recompile_programs(Path(output_directory))


@contextmanager
def _recompile_programs(dump_directory: Path) -> Iterator[dict[str, Any]]:
    """Record the jaxpr, StableHLO and optimised HLO of the programs that run inside the context."""
    layers: dict[str, list[str]] = {"jaxpr": [], "StableHLO": []}
    result: dict[str, Any] = {"layers": layers}
    is_recording = True

    def patch_lowering(jax: Any) -> None:
        mlir: Any = sys.modules["jax._src.interpreters.mlir"]
        lower = mlir.lower_jaxpr_to_module

        def lower_and_record(name: str, jaxpr: Any, **options: Any) -> Any:
            lowered = lower(name, jaxpr, **options)
            if is_recording:
                layers["jaxpr"].append("\n".join(_format_equations(jaxpr)))
                layers["StableHLO"].append(str(lowered.module))
            return lowered

        mlir.lower_jaxpr_to_module = lower_and_record
        jax.clear_caches()

    existing_paths = set(dump_directory.glob("*"))
    call_after_jax_import(patch_lowering)
    yield result
    is_recording = False
    new_paths = sorted(set(dump_directory.glob("*")) - existing_paths)
    layers["optimised HLO"] = [path.read_text() for path in new_paths if path.name.endswith("after_optimizations.txt")]
    assignments = "".join(path.read_text() for path in new_paths if path.name.endswith("buffer-assignment.txt"))
    sizes = re.findall(r"^allocation \d+:.*?size (\d+)(.*)", assignments, re.MULTILINE)
    temporary_bytes = sum(int(size) for size, role in sizes if "preallocated-temp" in role)
    result["buffers"] = {"all": sum(int(size) for size, _ in sizes), "temporary": temporary_bytes}


# Each takes an output directory and returns a context manager for one call. Its value is filled in on exit.
INSPECTORS: dict[str, Callable[[str], AbstractContextManager[dict[str, Any]]]] = {
    "programs": _record_programs,
    "trace": _record_trace,
}


def inspect_case(case: Case, inspector: str, to: str) -> dict[str, Any]:
    context = INSPECTORS[inspector](to)
    call = create_warm_call(case)
    with context as result:
        call()
    return result
