"""A run file: append-only, with one JSON object per line. docs/format.md describes each kind of line.

`RunWriter` applies each line to its result set as it writes it, with the same code that reads the file later.
"""

import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import compress
from math import isfinite
from pathlib import Path
from typing import Any

from asv_jax.builds.catalogue import serialize_release
from asv_jax.builds.spec import BuildSpec
from asv_jax.storage.embedded_descriptions import encode_descriptions, infer_type
from asv_jax.storage.records import CandidateChange, Observations, ResultSet, RunInfo, SampleError, SeriesRecords
from asv_jax.suites.series import Series
from asv_jax.worker import METHOD_VERSION

FORMAT = 2
RUN_FILE_SUFFIX = ".jsonl"  # asv reads every .json file as a result

# A `values` line omits each of these columns if all of its entries are the default. Only method 2 wrote
# `disturbance` and `retaken`.
COLUMN_DEFAULTS = {"seconds": 0.0, "disturbance": 0, "retaken": 0, "outputs": None}

MAX_ABSOLUTE_VALUE = 1e100  # far beyond any measurement, and far from overflowing in the fit
Line = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """The results of one process."""

    # By series. Empty if the process was killed externally.
    results: dict[str, float | SampleError] = field(default_factory=dict)
    seconds: float = 0.0
    device: str = ""
    output: Any = None

    def get_value(self, series: Series) -> float | None:
        result = self.results.get(series.name)
        return None if isinstance(result, SampleError) else result

    @property
    def error(self) -> str:
        errors = (result for result in self.results.values() if isinstance(result, SampleError))
        return next((error.reason for error in errors if error.kind != "skipped"), "")


def serialize_line(line: Line) -> str:
    return json.dumps(line, separators=(",", ":")) + "\n"


def get_benchmark_name(series_name: str) -> str:
    return series_name.partition("(")[0]


def _serialize_result(result: float | SampleError | None) -> Any:
    return {result.kind: result.reason} if isinstance(result, SampleError) else result


def get_column(line: Line, key: str) -> list[Any]:
    return line.get(key) or [COLUMN_DEFAULTS[key]] * len(line["builds"])


def _serialize_spec(spec: BuildSpec) -> Line:
    return serialize_release(spec) | ({"place": spec.index, "against": spec.baseline_label} if spec.is_variant else {})


def _deserialize_spec(stored: Line) -> BuildSpec:
    release = BuildSpec(stored["version"], stored["date"], tuple(stored["pythons"]))
    if "place" not in stored:
        return release
    return replace(release, is_variant=True, index=stored["place"], baseline_label=stored["against"])


class RunReader:
    """Applies the lines of one run to a result set."""

    def __init__(self, result_set: ResultSet, header: Line) -> None:
        self.result_set, self.run = result_set, RunInfo(header["run"], header["method"], header["quick"])
        self.versions: dict[str, str] = {}
        self.invalid_values: list[str] = []  # the dropped values, each with its series name
        result_set.machine_description = header.get("machine", result_set.machine_description)

    def _get_or_create_records(self, name: str) -> SeriesRecords:
        by_version, version = self.result_set.records.setdefault(name, {}), self.versions[get_benchmark_name(name)]
        return by_version.get(version) or by_version.setdefault(version, SeriesRecords())

    def apply(self, line: Line) -> None:
        if "values" in line:
            self._add_observations(line)
        elif "suspect" in line:
            fields = (line["round"], *line["builds"], line["direction"], line["family"], line.get("confirmed", False))
            self._get_or_create_records(line["suspect"]).candidate_changes.append(CandidateChange(self.run, *fields))
        elif "finished" in line:
            builds = frozenset(line["builds"])
            for name in line["finished"]:
                self._get_or_create_records(name).finished.append(builds)
        elif "left_out" in line:
            entry = frozenset(line["builds"]), line["reason"]
            for name in line["left_out"]:
                self._get_or_create_records(name).skipped.append(entry)
        elif "versions" in line:
            self.versions.update(line["versions"])
            for key in line["versions"].items() if "descriptions" in line else ():
                self.result_set.encoded_descriptions.setdefault(key, {})[line["descriptions"]] = None
        elif "install" in line:
            self.result_set.releases[line["build"]] = _deserialize_spec(line["release"])
            self.result_set.installations[line["build"]] = line["install"]
        elif "profile" in line:
            self.result_set.profiles[line["profile"], line["build"]] = line["data"]
        else:
            self.result_set.import_errors = line["import_errors"]

    def _drop_invalid_values(self, name: str, cells: list[Any]) -> list[Any]:
        """Replace NaN and infinite values with None, and negative ones too except for a `track_` method."""
        min_value = -MAX_ABSOLUTE_VALUE if infer_type(get_benchmark_name(name)) == "track" else 0
        is_invalid = [type(cell) in (int, float) and not min_value <= cell <= MAX_ABSOLUTE_VALUE for cell in cells]
        self.invalid_values += [f"{cell} for {name}" for cell in compress(cells, is_invalid)]
        return [None if is_dropped else cell for cell, is_dropped in zip(cells, is_invalid, strict=True)]

    def _add_observations(self, line: Line) -> None:
        rounds, builds = line["rounds"], line["builds"]
        seconds_per_series = [seconds / len(line["values"]) for seconds in get_column(line, "seconds")]
        disturbances, retried, outputs = (get_column(line, key) for key in ("disturbance", "retaken", "outputs"))
        shared_columns = disturbances, retried, seconds_per_series, [line.get("device", "")] * len(builds), outputs
        if any(len(cells) != len(builds) for cells in (rounds, *shared_columns, *line["values"].values())):
            raise ValueError("the columns of a `values` line differ in length")
        has_valid_types = set(map(type, rounds)) <= {int} and set(map(type, builds)) <= {str}
        if not has_valid_types or not isfinite(sum(seconds_per_series)):
            raise ValueError("`rounds` must hold integers, `builds` strings, and `seconds` finite numbers")
        for name, cells in line["values"].items():
            # The fast path, which nearly all lines take.
            if set(map(type, cells)) == {float} and 0 <= min(cells) <= sum(cells) <= MAX_ABSOLUTE_VALUE:
                observed = Observations(self.run, rounds, builds, cells, [None] * len(cells), *shared_columns)
                self._get_or_create_records(name).add_observations(observed)
                continue
            cells = self._drop_invalid_values(name, cells)
            errors = [SampleError(*cell.copy().popitem()) if type(cell) is dict else None for cell in cells]
            values = [None if cell is None or type(cell) is dict else cell + 0.0 for cell in cells]
            observed = Observations(self.run, rounds, builds, values, errors, *shared_columns)
            self._get_or_create_records(name).add_observations(observed.drop_rows([cell is None for cell in cells]))


def _create_header(environment: dict[str, Any], quick: bool) -> Line:
    run = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(3)}"
    return {"format": FORMAT, "run": run, "method": METHOD_VERSION, "quick": quick, "environment": environment}


class RunWriter:
    """Records a run, in memory only if `directory` is None. The first line that is not deferred creates the file."""

    def __init__(self, result_set: ResultSet, directory: Path | None, quick: bool = False) -> None:
        header = _create_header(result_set.environment, quick) | {"machine": result_set.machine_description}
        self.result_set, self._reader = result_set, RunReader(result_set, header)
        self.run, self.next_round = self._reader.run, 0
        self.path = directory / f"{self.run.id}{RUN_FILE_SUFFIX}" if directory else None
        self._pending_lines = [header]

    def _append_line(self, line: Line, series: Iterable[Series] = (), *, defer: bool = False) -> None:
        benchmarks = {one.benchmark["name"]: one.benchmark for one in series}
        added = {name: benchmark for name, benchmark in benchmarks.items() if name not in self._reader.versions}
        versions = {name: str(benchmark["version"]) for name, benchmark in added.items()}
        declarations = [{"versions": versions, "descriptions": encode_descriptions(added.values())}] if added else []
        for new_line in (*declarations, line):
            self._reader.apply(new_line)
            self._pending_lines.append(new_line)
        if self.path and not defer:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            text, self._pending_lines = "".join(map(serialize_line, self._pending_lines)), []
            try:
                with self.path.open("a", encoding="utf-8") as stream:
                    stream.write(text)
                    if "finished" in line:
                        stream.flush()
                        os.fsync(stream.fileno())
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self.path)) from None

    def add_build(self, build: str, release: BuildSpec, install: dict[str, Any]) -> None:
        self._append_line({"build": build, "release": _serialize_spec(release), "install": install}, defer=True)

    def add_import_errors(self, errors: dict[str, str]) -> None:
        self._append_line({"import_errors": errors}, defer=True)

    def add_round(self, processes: Iterable[tuple[list[Series], list[tuple[str, Sample]]]]) -> None:
        """`processes` has, for each process key, its series and each build's sample."""
        for series, build_samples in processes:
            samples = [sample for _, sample in build_samples]
            line: Line = {
                "rounds": [self.next_round] * len(build_samples),
                "builds": [build for build, _ in build_samples],
                "values": {
                    one.name: [_serialize_result(sample.results.get(one.name)) for sample in samples] for one in series
                },
            }
            optional_columns: dict[str, list[Any]] = {
                "seconds": [round(sample.seconds, 2) for sample in samples],
                "outputs": [sample.output for sample in samples],
            }
            line |= {key: cells for key, cells in optional_columns.items() if any(cells)}
            if not series[0].device:
                line["device"] = max(sample.device for sample in samples)
            self._append_line(line, series)
        self.next_round += 1

    def add_candidate_change(self, series: Series, builds: tuple[str, ...], direction: int, family_size: int) -> None:
        fields = {"builds": builds, "round": self.next_round, "direction": direction, "family": family_size}
        self._append_line({"suspect": series.name, **fields}, [series], defer=True)

    def mark_finished(self, series: list[Series], builds: list[str]) -> None:
        self._append_line({"finished": [one.name for one in series], "builds": builds}, series)

    def mark_skipped(self, series: list[Series], builds: list[str], reason: str) -> None:
        self._append_line({"left_out": [one.name for one in series], "builds": builds, "reason": reason}, series)

    def add_profile(self, benchmark: str, build: str, data: str) -> None:
        self._append_line({"profile": benchmark, "build": build, "data": data})
