"""The supported types of user files, and the suite that describes a file's cases. `worker/file_types/` runs them."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any

from asv_jax.suites import metrics
from asv_jax.suites.metrics import Metric
from asv_jax.suites.series import Suite
from asv_jax.system.redaction import redact_and_truncate, redact_urls_and_credentials
from asv_jax.worker.file_types.job import WHOLE_FILE_KEY, CaseEntry

MAX_CODE_LENGTH = 60  # characters, in the name of a notebook's case
MAX_FUNCTION_COUNT = 20  # per script, the slowest. The others count towards its "Rest" case


@dataclass(frozen=True)
class FileType:
    name: str
    module: str  # in `worker/file_types/`
    tools: tuple[str, ...] = ()  # upper bounds, the tested versions, so that an older Python gets a compatible one
    preloaded: tuple[str, ...] = ()  # imported once for all processes
    is_program: bool = False  # it starts without JAX imported, and its cases are discovered by running it
    command: str = ""  # how its own tool runs one case


FILE_TYPES = {
    file_type.name: file_type
    for file_type in (
        FileType("script", "scripts", is_program=True),
        FileType("setup", "setup_files"),
        FileType(
            "pytest",
            "pytests",
            ("pytest<=9.2.0", "pytest-benchmark<=5.3.1"),
            ("pytest", "pytest_benchmark.plugin"),
            command="pytest",
        ),
        FileType(
            "google_benchmark",
            "google_benchmarks",
            ("google-benchmark<=1.9.5", "absl-py<=2.5.1"),
            command="google_benchmark",
        ),
        FileType("asv", "asv_suites", command="asv"),
        FileType("notebook", "notebooks", ("ipython<=9.19.1", "nbformat<=5.11.1"), is_program=True, command="IPython"),
    )
}


@dataclass(frozen=True)
class CaseKind:
    """A kind of case. Its name replaces the class name in the names of its series."""

    always_measured: dict[str, Metric]  # by method: the metrics that every process gives
    on_request: tuple[tuple[str, Metric], ...] = ()  # the methods and metrics that cost extra
    process_key: str = ""  # cases with the same non-empty key share a process


_REPEATED_METRICS = {
    "time_run": metrics.RUN,
    "time_compile": metrics.COMPILE,
    "track_planned_memory": metrics.PLANNED_MEMORY,
}
_SINGLE_RUN_METRICS = {**_REPEATED_METRICS, "time_run": metrics.RUN_ONCE}
CASE_KINDS = {
    "Call": CaseKind(
        {**_REPEATED_METRICS, "track_first_call": metrics.FIRST_CALL},
        (("peakmem_run", metrics.PEAKMEM), ("track_allocated", metrics.ALLOCATED), ("track_kept", metrics.KEPT)),
    ),
    "Script": CaseKind({"time_run": metrics.RUN, "peakmem_run": metrics.PEAKMEM}),
    "Function": CaseKind(
        {**_REPEATED_METRICS, "track_calls": metrics.CALLS, "track_compiles": metrics.COMPILES}, process_key="watch"
    ),
    "Loop": CaseKind({"time_run": metrics.RUN}, process_key="watch"),
    "Rest": CaseKind({"time_run": metrics.REST}, process_key="watch"),
    "Benchmark": CaseKind(_REPEATED_METRICS),
    "Test": CaseKind(_SINGLE_RUN_METRICS),
    "Cell": CaseKind(_SINGLE_RUN_METRICS, process_key="notebook"),
    "Timeit": CaseKind(_REPEATED_METRICS, process_key="notebook"),
}


def _redact_name(entry: CaseEntry) -> CaseEntry:
    """Redact the name, which appears in reports and may contain a line of code or a parameter value."""
    name, code = entry["name"], entry.get("code", "")
    name = name.replace(code, redact_and_truncate(code, MAX_CODE_LENGTH), 1)
    return {**entry, "name": redact_urls_and_credentials(name)}


def _deduplicate_names(entries: list[CaseEntry]) -> list[CaseEntry]:
    counts: Counter[tuple[str, str]] = Counter()
    distinct = []
    for entry in entries:
        counts[key := (entry["kind"], entry["name"])] += 1
        distinct.append(entry if counts[key] == 1 else {**entry, "name": f"{entry['name']} ({counts[key]})"})
    return distinct


def merge_case_entries(entries_per_build: list[list[CaseEntry]]) -> list[CaseEntry]:
    """Return the union of several builds' cases. Functions that share a name are distinguished by line number."""
    by_key: dict[str, CaseEntry] = {}
    for entry in sorted(chain.from_iterable(entries_per_build), key=lambda entry: -entry.get("seconds", 0)):
        by_key.setdefault(entry["key"], entry)
    functions = [entry for entry in by_key.values() if entry["kind"] == "Function"][:MAX_FUNCTION_COUNT]
    names, keys = [entry["name"] for entry in functions], [entry["key"] for entry in functions]
    functions = [{**entry, "name": entry["key"]} if names.count(entry["name"]) > 1 else entry for entry in functions]
    others = _deduplicate_names([_redact_name(entry) for entry in by_key.values() if entry["kind"] != "Function"])
    return [*functions, *({**entry, "functions": keys} if entry["kind"] == "Rest" else entry for entry in others)]


def _get_metrics(entry: CaseEntry) -> dict[str, Metric | None]:
    """Return the metrics by method. An asv benchmark has one method, whose metric its own description defines."""
    kind = CASE_KINDS[entry["kind"]]
    return {entry["method"]: None} if "method" in entry else {**kind.always_measured, **dict(kind.on_request)}


def create_suite(entries: list[CaseEntry], file_name: str, stem: str, version: str, device: str) -> Suite:
    benchmarks: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(entries):
        kind, is_named = CASE_KINDS[entry["kind"]], entry["key"] != WHOLE_FILE_KEY and entry["kind"] != "Rest"
        params = {**entry.get("params", {}), **({"name": entry["name"]} if is_named else {}), "device": device}
        params = {name: redact_urls_and_credentials(value) for name, value in params.items()}
        case_metadata = {"entry": entry, "label": entry["name"] or file_name, "position": index, "params": params}
        for method, metric in _get_metrics(entry).items():
            name = f"{stem}.{entry['kind']}.{method}"
            benchmark_metadata = {"module": "", "owner": entry["kind"], "method": method, "cases": [], "cliffs": []}
            benchmark = benchmarks.setdefault(
                name,
                {
                    "name": name,
                    "type": {"time": "time", "peakmem": "peakmemory"}.get(method.partition("_")[0], "track"),
                    "unit": metric.unit if metric else "",
                    "version": version,
                    "params": [[], [repr(device)]] if is_named else [[repr(device)]],
                    "param_names": ["name", "device"] if is_named else ["device"],
                    "asv_jax": benchmark_metadata,
                },
            )
            if is_named:
                benchmark["params"][0].append(repr(entry["name"]))
            metric_metadata = {"metric": metrics.get_metric_key(metric)} if metric else entry["judging"]
            process_metadata = {"free": method in kind.always_measured, "process": kind.process_key}
            benchmark["asv_jax"]["cases"].append({**case_metadata, **metric_metadata, **process_metadata})
    if calls := benchmarks.get(f"{stem}.Call.time_run"):
        names = calls["params"][0] if "name" in calls["param_names"] else []
        calls["asv_jax"]["cliffs"] = [["name", slow, fast] for slow in names for fast in names if slow != fast]
    return Suite(benchmarks.values())
