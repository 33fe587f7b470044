"""Converts results in side format 1 to runs.

Format 1 screened each release alone, and confirmed candidate changes with paired samples of two releases. Screenings
become single-build rounds, which give an estimate that is connected to no other build. Each pair of a confirmation
becomes a two-build round. A change that format 1's own rule accepted is marked `confirmed`, to preserve its finding.
"""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, log
from pathlib import Path
from statistics import median
from typing import Any

from asv_jax.builds.base import compute_digest
from asv_jax.builds.catalogue import Catalogue, serialize_release
from asv_jax.builds.spec import BuildSpec
from asv_jax.stats import rank_tests
from asv_jax.storage.embedded_descriptions import Benchmark, BenchmarkKey
from asv_jax.storage.formats import PARSE_ERRORS, read_versioned_json
from asv_jax.storage.records import SCREENING_METHOD
from asv_jax.storage.rewriting import prune_lines
from asv_jax.storage.run_file import FORMAT, Line, get_benchmark_name
from asv_jax.suites import metrics
from asv_jax.suites.metrics import Metric
from asv_jax.suites.series import Suite
from asv_jax.system.redaction import redact_text
from asv_jax.worker import source

SIDE_SUFFIX = ".state"
ROUNDS_PER_SCREENING = 1000  # round numbers reserved for each release
# `Import` and `ExecutionPath` differ from their format 1 code only on macOS, where that code was incorrect. So their
# results remain valid. This maps the current `format_1_version` to the version that the results are stored under.
_EQUIVALENT_VERSIONS = {"b29338b310aca047": "f7c1ac109e8f3582", "37627d0b05b74c53": "07df5048c260d7f5"}

_ShiftTest = Callable[[list[float], list[float], float], float]
_INTERIM_SAMPLE_SIZES = (4, 6, 8, 10, 12, 16, 20, 28, 40)
_SEQUENTIAL_CORRECTION = 7
# By a metric's `min_ratio` and `min_absolute_change`: the ratio and difference at which format 1 skipped its rank test.
_SEPARATION_THRESHOLDS = {
    (metric.min_ratio, metric.min_absolute_change): gap
    for metric, gap in (
        (metrics.RUN, (3, 1e-4)),
        (metrics.COMPILE, (2, 0.03)),
        (metrics.PEAKMEM, (2, 8e6)),
        (metrics.ALLOCATED, (1.25, 5e5)),
        (metrics.ERROR, (2, 1e-6)),
    )
}


@dataclass(frozen=True)
class Record:
    """The asv result file and the side file of one release."""

    release: BuildSpec
    result: dict[str, Any]
    side: dict[str, Any]

    @property
    def environment(self) -> dict[str, Any]:
        settings = {key: self.result[key] for key in ("python", "requirements", "env_vars")}
        return {"name": self.result["env_name"], **settings}

    def parse_rows(self) -> dict[str, dict[str, Any]]:
        columns = self.result["result_columns"]
        return {name: dict(zip(columns, row, strict=False)) for name, row in self.result["results"].items()}

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        """By series: its metadata from the side file, and its version, samples and seconds from the result file."""
        entries = {}
        for benchmark, row in self.parse_rows().items():
            cases = list(itertools.product(*row["params"]))
            samples = row.get("samples") or [None] * len(cases)
            seconds = (row.get("duration") or 0) / max(1, sum(map(bool, samples)))
            for values, case_samples in zip(cases, samples, strict=True):
                metadata = self.side.get("cases", {}).get(benchmark, {}).get(", ".join(values), {})
                # The two files were written in sequence, so a killed run could leave them inconsistent.
                has_same_count = metadata.get("samples", 0) == len(case_samples or [])
                if not has_same_count or metadata.get("version", row["version"]) != row["version"]:
                    metadata = {}
                if metadata or case_samples:
                    name = f"{benchmark}({', '.join(values)})" if values else benchmark
                    measurements = {"version": row["version"], "samples": case_samples or [], "seconds": seconds}
                    entries[name] = {**(metadata or {"state": "partial", "quick": True}), **measurements}
        return entries


def _compute_min_p_value(baseline: list[float], candidate: list[float], shift: float) -> float:
    return min(
        rank_tests.compute_pooled_p_value(baseline, candidate, shift),
        rank_tests.compute_paired_p_value(baseline, candidate, shift, cap=len(baseline)),
    )


def _compute_shift_interval(
    baseline: list[float], candidate: list[float], alpha: float, test: _ShiftTest = rank_tests.compute_pooled_p_value
) -> tuple[float, float]:
    """Return the confidence interval of the shift from `baseline` to `candidate`, at one-sided level `alpha`."""
    shifts = sorted([y - x for x in baseline for y in candidate])  # the pooled ranks change only at these shifts
    lower_index = bisect_left(shifts, True, key=lambda shift: test(baseline, candidate, shift - 1e-12) > alpha)
    upper_index = bisect_left(shifts, True, key=lambda shift: test(candidate, baseline, -shift - 1e-12) <= alpha)
    return shifts[lower_index - 1] if lower_index else -inf, shifts[upper_index] if upper_index < len(shifts) else inf


def _compute_confirmed_direction(confirmation: dict[str, Any], metric: Metric) -> int:
    """Return format 1's verdict on `confirmation`: 1 for an increase, -1 for a decrease, and otherwise 0."""
    pairs = [pair for pair in zip(confirmation["before"], confirmation["after"], strict=True) if None not in pair]
    pair_count = max((size for size in _INTERIM_SAMPLE_SIZES if size <= len(pairs)), default=0)
    if not pair_count:
        return 0
    values = [value for pair in pairs[:pair_count] for value in pair]
    offset = 0 if metric.noise_floor or min(values) > 0 else (max(map(abs, values)) or 1) - min(values)
    old, new = ([log(max(value + offset, metric.noise_floor)) for value in values[side::2]] for side in (0, 1))
    lower_estimate = exp(min(median(sorted(side)[: (pair_count + 1) // 2]) for side in (old, new)))
    min_log_ratio = log(max(metric.min_ratio, 1 + metric.min_absolute_change / lower_estimate))
    fast, slow = (old, new) if sum(_compute_shift_interval(old, new, 0.5)) > 0 else (new, old)
    min_gap_ratio, min_gap = _SEPARATION_THRESHOLDS[metric.min_ratio, metric.min_absolute_change]
    min_gap = min_gap if metric.unit == "seconds" or metric.noise_floor else 0
    is_separated = min(slow) - max(fast) >= log(min_gap_ratio) and exp(min(slow)) - exp(max(fast)) >= min_gap
    alpha = 0.05 / (2 * max(confirmation["family"], 1) * _SEQUENTIAL_CORRECTION)
    if not is_separated and _compute_min_p_value(fast, slow, log(1.01)) > alpha:
        return 0
    low, high = _compute_shift_interval(fast, slow, 0.015, _compute_min_p_value)
    if min(max(sum(_compute_shift_interval(fast, slow, 0.5)) / 2, low), high) < min_log_ratio:
        return 0
    return 1 if fast is old else -1


class _Converter:
    def __init__(self, records: list[Record], suite: Suite) -> None:
        self.records, self.suite = sorted(records, key=lambda record: record.release), suite
        self.entries = {record.release.label: record.entries for record in self.records}

    def _convert_versions(self, build: str, written_versions: dict[str, str]) -> Iterator[Line]:
        """Yield a line with the versions of `build` that differ from `written_versions`."""
        versions = {get_benchmark_name(name): entry["version"] for name, entry in self.entries[build].items()}
        if changed := {name: version for name, version in versions.items() if written_versions.get(name) != version}:
            written_versions.update(changed)
            yield {"versions": changed}

    def _convert_screening(self, build: str, first_round: int, quick: bool) -> Iterator[Line]:
        finished = []
        for name, entry in self.entries[build].items():
            state = entry.get("state")
            cells = [{"failed": redact_text(entry.get("reason", ""))}] if state == "failed" else entry["samples"]
            if cells and entry.get("quick", False) == quick:
                rounds = list(range(first_round, first_round + len(cells)))
                line = {"rounds": rounds, "builds": [build] * len(cells), "values": {name: cells}}
                line["seconds"] = [round(entry["seconds"] / len(cells), 2)] * len(cells)
                line |= {"device": entry["device"]} if "device" in entry else {}
                yield line
                finished += [name] if state in ("done", "failed") and not quick else []
        if finished:
            yield {"finished": finished, "builds": [build]}

    def convert_screenings(self, quick: bool) -> Iterator[Line]:
        versions: dict[str, str] = {}
        skipped_builds: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
        for index, record in enumerate(self.records):
            build = record.release.label
            yield from self._convert_versions(build, versions)
            yield from self._convert_screening(build, index * ROUNDS_PER_SCREENING, quick)
            if quick:
                continue
            skipped = [
                (entry.get("reason", ""), name, entry["version"])
                for name, entry in self.entries[build].items()
                if entry.get("state") == "skipped"
            ]
            for reason, group in itertools.groupby(sorted(skipped), key=lambda row: row[0]):
                skipped_builds.setdefault((reason, tuple(row[1:] for row in group)), []).append(build)
            for benchmark, row in record.parse_rows().items():
                if row.get("profile"):
                    yield {"profile": benchmark, "build": build, "data": row["profile"]}
        for (reason, series), builds in skipped_builds.items():
            yield {"versions": {get_benchmark_name(name): version for name, version in series}}
            yield {"left_out": [name for name, _ in series], "builds": builds, "reason": redact_text(reason)}
        if not quick and (errors := self.records[-1].side.get("import_errors")):
            yield {"import_errors": errors}

    def _convert_confirmation(
        self, name: str, builds: list[str], confirmation: dict[str, Any], first_round: int
    ) -> Iterator[Line]:
        entry = self.entries[builds[1]][name]
        pairs = list(zip(confirmation["before"], confirmation["after"], strict=True))
        series = self.suite.series.get(name)
        if entry.get("state") == "failed":
            confirmed, direction = pairs[-1][0] is not None and pairs[-1][1] is None, 0
            pairs = [(pairs[-1][0], {"failed": redact_text(entry.get("reason", ""))})] if confirmed else []
        else:
            direction = _compute_confirmed_direction(confirmation, series.metric if series else metrics.RUN)
            confirmed, pairs = bool(direction), [pair for pair in pairs if None not in pair]
        if confirmed:
            fields = {"round": first_round, "direction": direction, "family": confirmation["family"], "confirmed": True}
            yield {"suspect": name, "builds": builds, **fields}
        if pairs:
            rounds = [first_round + index for index in range(len(pairs)) for _ in builds]
            yield {"rounds": rounds, "builds": builds * len(pairs), "values": {name: [*itertools.chain(*pairs)]}}
        if confirmed or confirmation["closed"]:
            yield {"finished": [name], "builds": builds}

    def convert_confirmations(self) -> Iterator[Line]:
        versions: dict[str, str] = {}
        next_round = 0
        for record in self.records:
            after = record.release.label
            yield from self._convert_versions(after, versions)
            for before, confirmations in record.side.get("confirmations", {}).items():
                for name, confirmation in confirmations.items():
                    old, new = (self.entries.get(build, {}).get(name, {}) for build in (before, after))
                    is_current = confirmation["stamps"] == [old.get("stamp"), new.get("stamp")]
                    if is_current and confirmation["before"] and old["version"] == new["version"]:
                        yield from self._convert_confirmation(name, [before, after], confirmation, next_round)
                        next_round += len(confirmation["before"])

    def convert_builds(self) -> Iterator[Line]:
        for record in self.records:
            for install in record.side.get("installs", {}).values() or [{}]:
                yield {"build": record.release.label, "release": serialize_release(record.release), "install": install}


def add_original_version(benchmark: Benchmark, suite_directory: Path) -> None:
    """Add to a discovered `benchmark` the version that format 1 computed for its code, from its whole class."""
    metadata, version = benchmark["asv_jax"], benchmark["version"]
    if "+" not in version:  # as a version that the benchmark sets itself has
        stem = suite_directory.joinpath(*metadata["module"].split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        with suppress(OSError, SyntaxError):  # a release's Python may be newer than the host's
            name = metadata["owner"] or metadata["method"]
            version = source.compute_version(path, suite_directory, name, find_names=source.find_bound_names)
    metadata["format_1_version"] = version


def get_original_version(benchmark: Benchmark) -> str:
    """Return the version that format 1 computed for the code of `benchmark`, or else its current version."""
    return str(benchmark.get("asv_jax", {}).get("format_1_version", benchmark["version"]))


def find_earlier_versions(benchmark: Benchmark, known: dict[BenchmarkKey, Benchmark]) -> set[str]:
    """Return the versions under which format 1 described the same code in `known`."""
    version = benchmark.get("asv_jax", {}).get("format_1_version", "")
    original = known.get((benchmark["name"], _EQUIVALENT_VERSIONS.get(version, version)))
    if not original or "format_1_version" in original.get("asv_jax", {}):
        return set()
    return {original["version"]} - {benchmark["version"]}


def load_records(
    result_paths: Iterable[Path], skip_damaged_file: Callable[[Path, list[Path]], None]
) -> dict[tuple[str, str], dict[Path, Record]]:
    """Return the records by machine and environment. `skip_damaged_file` gets a damaged file and its record's paths."""
    records: dict[tuple[str, str], dict[Path, Record]] = {}
    releases_by_hash = {release.hash: release for release in Catalogue.load_default().releases_by_version.values()}
    for path in result_paths:
        side_path = current_path = path.with_suffix(SIDE_SUFFIX)
        try:
            side = read_versioned_json(side_path, "format", max_version=1) if side_path.exists() else {}
            current_path = path
            result = read_versioned_json(path, "version", max_version=2)
            stored = side.get("release", {})
            release = releases_by_hash.get(result["commit_hash"]) or BuildSpec(
                stored["version"], stored["date"], tuple(stored["pythons"])
            )
            record = Record(release, result, side)
            if record.entries:
                records.setdefault((path.parent.name, record.environment["name"]), {})[path] = record
        except PARSE_ERRORS:
            skip_damaged_file(current_path, [path, side_path])
    return records


def remove_files(result_path: Path) -> None:
    result_path.unlink()
    result_path.with_suffix(SIDE_SUFFIX).unlink(missing_ok=True)


def convert_records(records: list[Record], suite: Suite) -> list[list[Line]]:
    """Return the lines of each run for `records`, which belong to one machine and environment."""
    converter = _Converter(records, suite)
    digest = compute_digest([(record.result, record.side) for record in records])  # distinguishes conversions
    # These names sort before those of all real runs.
    parts = {
        "0-quick": converter.convert_screenings(quick=True),
        "1-screened": converter.convert_screenings(quick=False),
        "2-confirmed": converter.convert_confirmations(),
    }
    runs = []
    for name, lines in parts.items():
        header = {"format": FORMAT, "run": f"0{name}-{digest}", "method": SCREENING_METHOD, "quick": name == "0-quick"}
        header["environment"] = records[0].environment
        runs.append(prune_lines([header, *converter.convert_builds(), *lines]))
    return [lines for lines in runs if lines]
