"""The benchmark descriptions that run files carry, so that no result depends on benchmarks.json.

That file is shared by all runs, so a merge of two clones can lose what one of them added to it.
"""

import base64
import itertools
import json
import re
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from asv_jax.suites import metrics
from asv_jax.suites.series import Suite

Benchmark = dict[str, Any]
BenchmarkKey = tuple[str, str]  # name and version
_TYPES_BY_PREFIX = {"time": "time", "timeraw": "time", "peakmem": "peakmemory", "mem": "memory"}
_UNITS_BY_TYPE = {"time": "seconds", "peakmemory": "bytes", "memory": "bytes"}


def encode_descriptions(benchmarks: Iterable[Benchmark]) -> str:
    """Compress `benchmarks`, which saves about 90%, since a workload's metrics repeat its texts and parameters."""
    return base64.b64encode(zlib.compress(json.dumps(list(benchmarks), sort_keys=True).encode(), 9)).decode()


def decode_descriptions(text: str) -> list[Benchmark]:
    return list(json.loads(zlib.decompress(base64.b64decode(text))))


@cache
def infer_type(benchmark_name: str) -> str:
    """Return asv's `type` of a benchmark, which follows from the prefix of its method."""
    prefix = re.match("(?i)timeraw|time|peakmem|mem|", benchmark_name.rpartition(".")[2])
    return _TYPES_BY_PREFIX.get(prefix[0].lower() if prefix else "", "track")


def infer_description(name: str, version: str, series_names: list[str]) -> Benchmark:
    """Describe a benchmark from its series' names, for a run file that was written without descriptions."""
    *path, method = name.split(".")
    benchmark_type, standard_metric = infer_type(name), metrics.STANDARD_METRICS.get(method.partition("_")[2])
    cases = [series_name.partition("(")[2].removesuffix(")") for series_name in series_names]
    return {
        "name": name,
        "version": version,
        "type": benchmark_type,
        "unit": _UNITS_BY_TYPE.get(benchmark_type) or (standard_metric.unit if standard_metric else "unit"),
        "code": "",
        "params": [cases] if any(cases) else [],
        "param_names": ["case"] if any(cases) else [],
        "asv_jax": {"module": ".".join(path[:-1]), "owner": "".join(path[-1:]), "method": method},
    }


def add_cases(benchmark: Benchmark, other: Benchmark, series_names: set[str]) -> Benchmark:
    """Return `benchmark` with those of `other`'s cases that are in `series_names`."""
    added = [series for series in Suite([other]).series.values() if series.name in series_names]
    if not added or benchmark["param_names"] != other["param_names"]:
        return benchmark
    case_metadata = {series.values: series.case_metadata for series in (*added, *Suite([benchmark]).series.values())}
    axes = [
        list(dict.fromkeys([*axis, *(series.values[index] for series in added)]))
        for index, axis in enumerate(benchmark["params"])
    ]
    metadata = benchmark.get("asv_jax", {})
    cases = {"cases": list(map(case_metadata.get, itertools.product(*axes)))} if "cases" in metadata else {}
    return {**benchmark, "params": axes, "asv_jax": {**metadata, **cases}}
