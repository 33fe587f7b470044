"""The current suite, in benchmarks.json, and the benchmarks that were archived after an edit or a rename.

If those files lack a benchmark or a case that has results, as after a merge, it is restored from the run files.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from asv_jax.builds.base import compute_digest
from asv_jax.errors import log_message
from asv_jax.storage.embedded_descriptions import (
    Benchmark,
    BenchmarkKey,
    add_cases,
    decode_descriptions,
    infer_description,
)
from asv_jax.storage.migrations import format_1
from asv_jax.storage.records import ResultSet, RunInfo
from asv_jax.storage.run_file import get_benchmark_name
from asv_jax.suites.series import Series, Suite
from asv_jax.system.files import write_atomically

ARCHIVE_DIRECTORY_NAME = "set-aside"
ARCHIVE_FILE_SUFFIX = ".benchmark"


def _get_key(benchmark: Benchmark) -> BenchmarkKey:
    return benchmark["name"], benchmark["version"]


def _rename_archived(benchmark: Benchmark) -> Benchmark:
    """Rename `loops.Scan.time_run` to `loops.Scan@401bf1.time_run`, so that it differs from the current name."""
    metadata = benchmark.get("asv_jax", {})
    suffix = "@" + re.sub(r"\W", "_", format_1.get_original_version(benchmark))[:6]
    owner, _, method = benchmark["name"].rpartition(".")
    name = f"{owner}{suffix}.{method}" if metadata.get("owner") else benchmark["name"] + suffix
    return {**benchmark, "name": name, "asv_jax": {**metadata, "set_aside": benchmark["name"]}}


def _list_keys(benchmark: Benchmark) -> list[BenchmarkKey]:
    """Return each key that the code of `benchmark` has been stored under."""
    earlier_versions = benchmark.get("asv_jax", {}).get("earlier_versions", [])
    return [(benchmark["name"], version) for version in (benchmark["version"], *earlier_versions)]


def _add_earlier_versions(benchmark: Benchmark, known: dict[BenchmarkKey, Benchmark]) -> Benchmark:
    """Return `benchmark` with the versions that the same code was stored under before."""
    metadata = benchmark.get("asv_jax", {})
    versions = set(known.get(_get_key(benchmark), {}).get("asv_jax", {}).get("earlier_versions", []))
    versions |= format_1.find_earlier_versions(benchmark, known)
    return {**benchmark, "asv_jax": {**metadata, "earlier_versions": sorted(versions)}} if versions else benchmark


def _get_removed_cases(benchmark: Benchmark) -> list[str]:
    return list(benchmark.get("asv_jax", {}).get("removed_cases", []))


def _add_removed_cases(
    benchmark: Benchmark, known: dict[BenchmarkKey, Benchmark], has_results: Callable[[Series], bool]
) -> Benchmark:
    """Record the cases that were removed from `params`, to distinguish them from cases that a merge has lost."""
    previous = known.get(_get_key(benchmark))
    if not previous:
        return benchmark
    recorded = {series.name for series in Suite([previous]).series.values() if has_results(series)}
    removed = recorded.union(_get_removed_cases(previous)).difference(Suite([benchmark]).series)
    metadata = {key: value for key, value in benchmark.get("asv_jax", {}).items() if key != "removed_cases"}
    return {**benchmark, "asv_jax": metadata | ({"removed_cases": sorted(removed)} if removed else {})}


def _find_undescribed_series(
    result_sets: Iterable[ResultSet], suite: Suite, archived: dict[BenchmarkKey, Benchmark]
) -> dict[BenchmarkKey, list[str]]:
    """Return the series that have values and no description, by benchmark and version, the newest last."""
    archived_keys = {key for benchmark in archived.values() for key in _list_keys(benchmark)}
    latest_runs: dict[BenchmarkKey, dict[str, RunInfo]] = {}
    for name, records_by_version in (item for result_set in result_sets for item in result_set.records.items()):
        for version, records in records_by_version.items():
            key = get_benchmark_name(name), version
            is_described = key in archived_keys or (name in suite.series and version in suite.series[name].versions)
            if not is_described and records.has_values():
                latest_runs.setdefault(key, {})[name] = max(records.by_run)
    return {key: list(latest_runs[key]) for key in sorted(latest_runs, key=lambda key: max(latest_runs[key].values()))}


def _read_embedded_descriptions(result_sets: Iterable[ResultSet], key: BenchmarkKey) -> Iterator[Benchmark]:
    """Yield the run files' descriptions of one benchmark, the newest first."""
    for text in (text for result_set in result_sets for text in reversed(result_set.encoded_descriptions.get(key, {}))):
        with suppress(ValueError, zlib.error):  # fall back to another run's description, or to the series' names
            yield from (benchmark for benchmark in decode_descriptions(text) if _get_key(benchmark) == key)


def _restore_from_runs(
    suite: Suite, archived: dict[BenchmarkKey, Benchmark], result_sets: Iterable[ResultSet]
) -> tuple[Suite, dict[BenchmarkKey, Benchmark]]:
    """Return `suite` and `archived`, extended with the descriptions that only the run files have."""
    result_sets, benchmarks, archived = list(result_sets), dict(suite.benchmarks), dict(archived)
    # If another clone has archived the stored version, the version that replaced it is current.
    current_names = {name for name, benchmark in benchmarks.items() if _get_key(benchmark) not in archived}
    for key, series_names in _find_undescribed_series(result_sets, suite, archived).items():
        current, embedded = benchmarks.get(key[0]), list(_read_embedded_descriptions(result_sets, key))
        is_current = current is not None and key in _list_keys(current)
        restored = current if current and is_current else next(iter(embedded), None)
        restored = restored or infer_description(*key, series_names)
        for other in embedded:
            restored = add_cases(restored, other, set(series_names).difference(_get_removed_cases(restored)))
        if not is_current and key[0] in current_names:
            archived[key] = restored
        else:
            archived |= {_get_key(current): current} if current and not is_current else {}
            benchmarks[key[0]] = restored
    return Suite(benchmarks.values()) if benchmarks != suite.benchmarks else suite, archived


class Descriptions:
    def __init__(self, directory: Path, persist: bool, get_result_sets: Callable[[], Iterable[ResultSet]]) -> None:
        self.directory, self.persist, self._get_result_sets = directory, persist, get_result_sets

    @cached_property
    def stored(self) -> Suite:
        """The suite in benchmarks.json."""
        return Suite.load_from(self.directory)

    @cached_property
    def _restored(self) -> tuple[Suite, dict[BenchmarkKey, Benchmark]]:
        return _restore_from_runs(self.stored, self._load_archive(), self._get_result_sets())

    @cached_property
    def current(self) -> Suite:
        return self._restored[0]

    @cached_property
    def _archived_benchmarks(self) -> dict[BenchmarkKey, Benchmark]:
        return self._restored[1]

    def get_variant_suite(self, result_set: ResultSet) -> Suite:
        return _restore_from_runs(self.current, self._archived_benchmarks, [result_set])[0]

    def save_restored(self) -> None:
        if self.current.benchmarks != self.stored.benchmarks:
            self.current.save_to(self.directory)

    def _load_archive(self) -> dict[BenchmarkKey, Benchmark]:
        benchmarks = {}
        for path in sorted(self.directory.glob(f"{ARCHIVE_DIRECTORY_NAME}/*{ARCHIVE_FILE_SUFFIX}")):
            try:
                benchmark = json.loads(path.read_bytes())
                benchmarks[_get_key(benchmark)] = benchmark
            except (ValueError, KeyError, TypeError):
                log_message(f"{path} is damaged, so that benchmark cannot be viewed. Restore it from git.")
        return benchmarks

    @property
    def archived(self) -> Suite:
        return Suite(map(_rename_archived, self._archived_benchmarks.values()))

    def _get_archive_path(self, key: BenchmarkKey) -> Path:
        return self.directory / ARCHIVE_DIRECTORY_NAME / f"{compute_digest(key)}{ARCHIVE_FILE_SUFFIX}"

    def replace_suite(self, suite: Suite, has_results: Callable[[Series], bool]) -> list[Benchmark]:
        """Make `suite` the current suite, and return the benchmarks with results that this archives."""
        old_suite, archived = self.current, self._archived_benchmarks
        known = archived | {_get_key(benchmark): benchmark for benchmark in old_suite.benchmarks.values()}
        versioned = (_add_earlier_versions(benchmark, known) for benchmark in suite.benchmarks.values())
        self.current = Suite(_add_removed_cases(benchmark, known, has_results) for benchmark in versioned)
        current_series = self.current.series.values()
        current_keys = {(series.benchmark["name"], version) for series in current_series for version in series.versions}
        dropped = (series for series in old_suite.series.values() if _get_key(series.benchmark) not in current_keys)
        newly_archived = {_get_key(series.benchmark): series.benchmark for series in dropped if has_results(series)}
        unarchived_keys = current_keys & archived.keys()
        archived = archived | newly_archived
        self._archived_benchmarks = {key: value for key, value in archived.items() if key not in unarchived_keys}
        if self.persist:
            for key, benchmark in newly_archived.items():
                write_atomically(self._get_archive_path(key), json.dumps(benchmark, sort_keys=True) + "\n")
            self.current.save_to(self.directory)
            for key in unarchived_keys:
                self._get_archive_path(key).unlink(missing_ok=True)
        return list(newly_archived.values())
