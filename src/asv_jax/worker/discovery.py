"""Describes one module's benchmarks. asv_runner finds them; this adds what asv's description lacks."""

from __future__ import annotations

import ast
import importlib
import inspect
import itertools
from pathlib import Path
from typing import Any

from asv_runner import discovery

from asv_jax.worker import source
from asv_jax.worker.sampling import get_workload


def discover_benchmarks(suite: str, name: str, check: bool) -> list[dict[str, Any]]:
    module = importlib.import_module(name)
    # asv_runner would recurse into a package's modules, where one import error would hide them all.
    discovery.disc_modules = lambda *_, **__: [module]
    get_benchmark = discovery._get_benchmark

    def get_benchmark_with_origin(method: str, module: Any, owner: Any, function: Any) -> Any:
        benchmark = get_benchmark(method, module, owner, function)
        if benchmark is not None:
            benchmark._origin = owner, method
        return benchmark

    discovery._get_benchmark = get_benchmark_with_origin
    benchmarks = list(discovery.disc_benchmarks(suite))
    if check and not all([benchmark.check(suite) for benchmark in benchmarks]):  # noqa: C419 - report them all
        raise TypeError("a benchmark takes the wrong number of arguments")
    return [_describe_benchmark(benchmark, module, Path(suite)) for benchmark in benchmarks]


def _describe_benchmark(benchmark: Any, module: Any, suite: Path) -> dict[str, Any]:
    json_types = (str, int, float, list, dict, bool)
    entry: dict[str, Any] = {
        key: value for key, value in vars(benchmark).items() if isinstance(value, json_types) and key[0] != "_"
    }
    owner, method = benchmark._origin
    definition = owner or benchmark.func
    attribute = (
        next(key for key, value in vars(module).items() if value is owner and key[0] != "_") if owner else method
    )
    path = Path(module.__file__)
    if _get_setting(benchmark, "version") is None:
        entry["version"] = source.compute_version(path, suite, attribute, method)
    else:
        entry["version"] = f"{benchmark.version}+{source.HASH_SCHEME}"
    if _get_setting(benchmark, "higher_is_better") is not None:
        entry["higher_is_better"] = bool(_get_setting(benchmark, "higher_is_better"))
    if "setup_cache_key" in entry:  # asv's key holds a line number, and can hold a path
        entry["setup_cache_key"] = benchmark._setup_cache.__qualname__
    metadata = {"module": module.__name__.partition(".")[2], "owner": attribute if owner else "", "method": method}
    summary, about = (inspect.cleandoc(documented.__doc__ or "") for documented in (module, definition))
    entry["asv_jax"] = {**metadata, "summary": summary, "about": about}
    dependencies = source.find_dependencies(path, suite, attribute, method)
    if any(source.may_wait(ast.unparse(node)) for nodes in dependencies.values() for node in nodes):
        entry["asv_jax"]["may_wait"] = True
    workload = get_workload(benchmark)
    if workload:
        entry["code"] = inspect.getsource(definition) if method == "time_run" else ""
        entry["asv_jax"]["cases"] = [_describe_case(workload, method, p) for p in itertools.product(*benchmark._params)]
        entry["asv_jax"]["cliffs"] = [[axis, repr(slow), repr(fast)] for axis, slow, fast in workload.cliffs]
        if workload.stands_for:
            entry["asv_jax"]["stands_for"] = str(workload.stands_for)
    return entry


def _get_setting(benchmark: Any, name: str) -> Any:
    """Look `name` up as asv does: on the method, then its class, then its module."""
    values = (getattr(origin, name, None) for origin in benchmark._attr_sources)
    return next((value for value in values if value is not None), None)


def _describe_case(workload: Any, method: str, params: tuple[Any, ...]) -> dict[str, Any] | None:
    """Return the case's non-default metadata, or None if the case does not exist."""
    workload.bind(*params)
    if not workload.applies(method):
        return None
    metadata = {"large": bool(workload.large), "memory": int(workload.memory_needed), "tools": workload.tools}
    metadata["library"] = "" if workload.library == "jax" else workload.library
    metadata["full_only"], metadata["headline"] = bool(workload.full_only), int(workload.headline)
    metadata["all_gpus"] = workload.host_devices > 1
    return {key: value for key, value in metadata.items() if value}
