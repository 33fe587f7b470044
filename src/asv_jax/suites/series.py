"""The suite in benchmarks.json, expanded into one series for each case and metric."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from asv_jax.errors import UserError
from asv_jax.suites import metrics
from asv_jax.suites.metrics import Metric
from asv_jax.system.files import write_atomically
from asv_jax.worker.file_types.job import CaseEntry

SUITE_FILE_NAME = "benchmarks.json"
API_VERSION = 2


class CaseMetadata(TypedDict, total=False):
    """An entry of `cases` in benchmarks.json. A key is omitted if it has its default value."""

    # From the attributes of a `Workload`.
    large: bool
    full_only: bool
    all_gpus: bool
    memory: int  # bytes that it needs
    headline: int
    library: str
    tools: str
    # For a case of a user's file.
    entry: CaseEntry
    label: str
    position: int  # its index among the file's cases
    params: dict[str, str]
    free: bool  # see `Series.is_always_measured`
    process: str  # see `Series.process_key`
    metric: str  # a key of `metrics.FILE_METRICS`. An asv benchmark has the next three instead
    unit: str
    rule: str
    higher_is_better: bool


class BenchmarkMetadata(TypedDict, total=False):
    """The "asv_jax" entry of a benchmark in benchmarks.json."""

    module: str
    owner: str  # the class name, or an empty string for a function
    method: str
    summary: str  # the module's docstring
    about: str  # the class's or function's docstring
    stands_for: str
    may_wait: bool  # see `worker.source.may_wait`
    cases: list[CaseMetadata | None]  # None for a parameter combination that does not exist
    cliffs: list[list[str]]  # each a parameter name, its slow value and its reference value
    earlier_versions: list[str]
    removed_cases: list[str]
    set_aside: str  # the original name of an archived benchmark


@dataclass(frozen=True, eq=False)
class Series:
    """One metric of one case."""

    benchmark: dict[str, Any] = field(repr=False)  # asv's description, with ours under "asv_jax"
    index: int  # among the benchmark's combinations of parameters
    values: tuple[str, ...]  # the parameters, as asv writes them
    case_metadata: CaseMetadata

    def _append_values(self, name: str) -> str:
        return f"{name}({', '.join(self.values)})" if self.values else name

    @cached_property
    def name(self) -> str:
        return self._append_values(self.benchmark["name"])

    @cached_property
    def benchmark_metadata(self) -> BenchmarkMetadata:
        metadata: BenchmarkMetadata = self.benchmark.get("asv_jax", {})
        return metadata.copy()

    @cached_property
    def workload(self) -> str:
        name: str = self.benchmark["name"]
        return name.rpartition(".")[0] if self.benchmark_metadata.get("owner") else name

    @property
    def is_workload(self) -> bool:
        """Whether it comes from a `Workload` subclass, whose metrics can share a process."""
        return "cases" in self.benchmark_metadata

    @cached_property
    def case(self) -> str:
        return self._append_values(self.workload if self.is_workload else self.benchmark["name"])

    @property
    def method(self) -> str:
        return str(self.benchmark_metadata.get("method") or self.benchmark["name"].rpartition(".")[2])

    @property
    def version(self) -> str:
        return str(self.benchmark["version"])

    @property
    def unit(self) -> str:
        return str(self.case_metadata.get("unit") or self.benchmark["unit"])

    @cached_property
    def params(self) -> dict[str, str]:
        if "params" in self.case_metadata:
            return dict(self.case_metadata["params"])
        return {key: value.strip("'") for key, value in zip(self.benchmark["param_names"], self.values, strict=True)}

    @cached_property
    def metric(self) -> Metric:
        if "metric" in self.case_metadata:
            return metrics.FILE_METRICS[self.case_metadata["metric"]]
        if self.benchmark["type"] == "peakmemory":
            return metrics.PEAKMEM
        if self.benchmark["type"] == "time":
            return metrics.COMPILE if self.method == "time_compile" else metrics.RUN
        name = self.method.partition("_")[2] or self.method
        attributes: dict[str, Any] = {**self.benchmark, **self.case_metadata}
        return metrics.create_track_metric(
            name, self.unit, attributes.get("rule", ""), attributes.get("higher_is_better")
        )

    @property
    def is_plan(self) -> bool:
        return self.metric is metrics.PLANNED_MEMORY

    @property
    def is_optional(self) -> bool:
        """Whether a build may lack it. A script need not call or compile the same functions on every release."""
        return self.kind in ("Function", "Loop") or self.is_plan

    @property
    def is_always_measured(self) -> bool:
        """Whether a process of its case can measure it with no further calls, since each both compiles and runs."""
        return bool(self.case_metadata.get("free", self.method in ("time_run", "time_compile") or self.is_plan))

    @property
    def kind(self) -> str:
        """A key of `file_types.CASE_KINDS` for a case of a user's file, and otherwise an empty string."""
        return str(self.case_metadata.get("entry", {}).get("kind", ""))

    @property
    def process_key(self) -> str:
        """Series with equal keys are measured in one process. Several cases can share a key."""
        return self.case_metadata.get("process") or self.case

    @cached_property
    def stored_name(self) -> str:
        """The name that its observations are stored under. It differs from `name` for an archived benchmark."""
        return self._append_values(self.benchmark_metadata.get("set_aside") or self.benchmark["name"])

    @property
    def versions(self) -> list[str]:
        """Every version that the same code has been stored under."""
        return [self.version, *self.benchmark_metadata.get("earlier_versions", [])]

    @property
    def device(self) -> str:
        """Empty for a plain asv benchmark, which runs on JAX's default device."""
        return self.params.get("device", "") if self.is_workload else ""

    @property
    def is_default(self) -> bool:
        """Whether it is measured without being selected explicitly."""
        return not self.case_metadata.get("full_only") and (self.device == "gpu" or not self.case_metadata.get("large"))

    @cached_property
    def user_kind(self) -> str:
        """The kind of user whose programs this workload represents, or an empty string."""
        return self.benchmark_metadata.get("stands_for", "")

    @property
    def library(self) -> str:
        return self.case_metadata.get("library", "jax")


class Suite:
    def __init__(self, benchmarks: Iterable[dict[str, Any]]) -> None:
        self.benchmarks = {entry["name"]: entry for entry in sorted(benchmarks, key=lambda entry: entry["name"])}
        self.series = {
            series.name: series for benchmark in self.benchmarks.values() for series in _expand_series(benchmark)
        }

    @classmethod
    def load_from(cls, directory: Path) -> "Suite":
        path = directory / SUITE_FILE_NAME
        try:
            stored = json.loads(path.read_bytes())
            return cls(value for key, value in stored.items() if key != "version")
        except FileNotFoundError:
            return cls([])
        except (ValueError, KeyError, AttributeError, TypeError):
            raise UserError(
                f"{path} is damaged. Restore it from git, or delete it and run `asv-jax rebuild`."
            ) from None

    def save_to(self, directory: Path) -> None:
        lines = [
            f"{json.dumps(name)}: {json.dumps(benchmark, sort_keys=True)}"
            for name, benchmark in self.benchmarks.items()
        ]
        write_atomically(
            directory / SUITE_FILE_NAME, "{\n" + ",\n".join([*lines, f'"version": {API_VERSION}']) + "\n}\n"
        )

    def select_series(self, patterns: Iterable[str] | None) -> list[Series]:
        """As in asv, a pattern is a regular expression. A name pasted from a table also matches itself."""
        expressions = [pattern.strip() for pattern in patterns or [""]]
        if selected := self.find_matching(expressions):
            return selected
        workloads = ", ".join(dict.fromkeys(series.workload for series in self.series.values()))
        raise UserError(
            f"No benchmark matches {' or '.join(map(repr, expressions))}. The suite has: {workloads or 'none'}."
        )

    @property
    def user_kinds(self) -> list[str]:
        return sorted({series.user_kind for series in self.series.values()} - {""})

    def parse_user_kind(self, text: str) -> str:
        """Match `text` case-insensitively, treating hyphens and underscores as spaces."""
        for kind in self.user_kinds:
            if re.split(r"[\s_-]+", kind.lower()) == re.split(r"[\s_-]+", text.strip().lower()):
                return kind
        hint = f"Choose from: {', '.join(self.user_kinds)}." if self.user_kinds else "Use --bench instead."
        raise UserError(f"No workload stands for {text!r}. {hint}")

    def find_matching(self, patterns: Iterable[str]) -> list[Series]:
        aliases = [(text, name) for name, series in self.series.items() for text in {name, series.stored_name}]
        selected: set[str] = set()
        for pattern in patterns:
            literal_matches = {name for text, name in aliases if pattern in text or pattern == self.series[name].case}
            try:
                search = re.compile(pattern).search
                selected |= literal_matches | {name for text, name in aliases if search(text)}
            except re.error as error:
                if not literal_matches:
                    raise UserError(f"{pattern!r} is not a regular expression ({error}). Escape it with \\.") from None
                selected |= literal_matches
        return [series for name, series in self.series.items() if name in selected]

    def get_reference_cases(self, series: Series) -> list[Series]:
        """Return the cases that `series` is declared to be compared with, to detect performance cliffs."""
        if series.method != "time_run":
            return []
        references = []
        for axis, slow, fast in series.benchmark_metadata.get("cliffs", []):
            index = series.benchmark["param_names"].index(axis)
            if series.values[index] == slow:
                values = (*series.values[:index], fast, *series.values[index + 1 :])
                references.append(self.series.get(f"{series.benchmark['name']}({', '.join(values)})"))
        return [reference for reference in references if reference]


def select_timings(series: list[Series]) -> list[Series]:
    """Return the run-time series, or all of `series` if there is none: run time is the default metric."""
    return [one for one in series if one.metric.name == metrics.RUN.name] or series


def _expand_series(benchmark: dict[str, Any]) -> Iterator[Series]:
    cases = benchmark.get("asv_jax", {}).get("cases")
    for index, values in enumerate(itertools.product(*benchmark["params"])):
        metadata: CaseMetadata | None = cases[index] if cases else {}
        if metadata is not None:
            yield Series(benchmark, index, values, metadata)
