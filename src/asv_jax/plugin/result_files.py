"""asv's result files. They hold the estimates, and are regenerated from the observations."""

import itertools
import json
import math
import statistics
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.base import compute_digest
from asv_jax.builds.spec import BuildSpec
from asv_jax.storage.records import ResultSet
from asv_jax.storage.store import ASV_FORMAT, DERIVED_KEY, RUNS_DIRECTORY_NAME, ResultStore, is_derived
from asv_jax.system.files import write_atomically

PER_CASE_COLUMNS = ["result", "stats_ci_99_a", "stats_ci_99_b", "stats_q_25", "stats_q_75", "stats_repeat", "samples"]
COLUMNS = ["result", "params", "version", "started_at", "duration", *PER_CASE_COLUMNS[1:], "profile"]


def _create_cells(analysis: SeriesAnalysis, build: str) -> dict[str, Any]:
    result = analysis.get_result(build)
    if not result.estimate:
        return {"result": None} if result.state == "failed" else {}
    estimate = result.estimate
    samples = estimate.samples
    cells = {"result": estimate.value, "samples": samples}
    if len(samples) > 1:
        low, _, high = (float(f"{q:.4g}") for q in statistics.quantiles(samples, method="inclusive"))
        cells.update(zip(PER_CASE_COLUMNS[1:6], (estimate.low, estimate.high, low, high, len(samples)), strict=True))
    return cells


@cache
def _get_start_time_ms(run_id: str, release: BuildSpec) -> int:
    """Return when the run started. The ID of a migrated run has no time, so that uses the release date."""
    start_time = release.published_at
    if not run_id.startswith("0"):
        start_time = datetime.strptime(run_id[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
    return int(start_time.timestamp() * 1000)


def _create_rows(history: History, analyses: list[SeriesAnalysis]) -> dict[str, list[Any]]:
    """Return one benchmark's row for each build that has results for it."""
    benchmark = analyses[0].series.benchmark
    case_count = len(list(itertools.product(*benchmark["params"])))
    seconds: dict[str, float] = {}
    newest_run_ids: dict[str, str] = {}
    for observations in itertools.chain.from_iterable(analysis.records.by_run.values() for analysis in analyses):
        for build, duration in zip(observations.builds, observations.seconds, strict=True):
            seconds[build] = seconds.get(build, 0) + duration
        newest_run_ids |= {
            build: max(newest_run_ids.get(build, ""), observations.run.id) for build in set(observations.builds)
        }
    rows = {}
    for build in filter(newest_run_ids.__contains__, history.build_labels):
        cells = {analysis.series.index: _create_cells(analysis, build) for analysis in analyses}
        row: dict[str, Any] = {
            "params": benchmark["params"],
            "version": benchmark["version"],
            "started_at": _get_start_time_ms(newest_run_ids[build], history.result_set.releases[build]),
            "duration": round(seconds[build], 2),
            "profile": history.result_set.profiles.get((benchmark["name"], build)),
        }
        row["result"] = [math.nan] * case_count
        for index, case_cells in cells.items():
            for column, cell in case_cells.items():
                row.setdefault(column, [None] * case_count)[index] = cell
        if any(cells.values()):
            rows[build] = [row.get(column) for column in COLUMNS]
    return rows


def _serialize_result_file(
    result_set: ResultSet, hardware: dict[str, Any], release: BuildSpec, rows: dict[str, list[Any]]
) -> str:
    """One line for each benchmark, which keeps diffs readable."""
    environment = result_set.environment
    header = {
        DERIVED_KEY: f"{RUNS_DIRECTORY_NAME}/",
        "commit_hash": release.hash,
        "env_name": result_set.name,
        "date": int(release.published_at.timestamp() * 1000),
        "params": get_asv_params(result_set, hardware),
        **{key: environment[key] for key in ("python", "requirements", "env_vars")},
        "durations": {},
        "version": ASV_FORMAT,
        "result_columns": COLUMNS,
    }
    dump = json.JSONEncoder(separators=(",", ":")).encode
    results = ",\n".join(f"{dump(name)}:{dump(row)}" for name, row in rows.items())
    fields = "".join(f"{dump(key)}:{dump(value)},\n" for key, value in header.items())
    return f'{{\n{fields}"results":{{\n{results}\n}}\n}}\n'


def get_asv_params(result_set: ResultSet, hardware: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters by which asv distinguishes results."""
    machine_params = {key: value for key, value in hardware.items() if key != "version"}
    machine_params["machine"] = result_set.machine
    return {**machine_params, "python": result_set.environment["python"], **result_set.environment["requirements"]}


def _get_file_suffix(result_set: ResultSet) -> str:
    return f"-{result_set.name if len(result_set.name) < 128 else f'env-{compute_digest(result_set.name)}'}.json"


def _serialize_result_files(history: History, hardware: dict[str, Any]) -> dict[str, str]:
    by_benchmark: dict[str, list[SeriesAnalysis]] = {}
    for analysis in history.analyses:
        by_benchmark.setdefault(analysis.series.benchmark["name"], []).append(analysis)
    rows: dict[str, dict[str, list[Any]]] = {}
    for name, analyses in by_benchmark.items():
        for build, row in _create_rows(history, analyses).items():
            rows.setdefault(build, {})[name] = row
    result_set, texts = history.result_set, {}
    for build, build_rows in rows.items():
        release = result_set.releases[build]
        file_name = release.hash[:8] + _get_file_suffix(result_set)
        texts[file_name] = _serialize_result_file(result_set, hardware, release, build_rows)
    return texts


def rebuild_result_files(store: ResultStore, result_sets: Iterable[ResultSet]) -> int:
    """Update the files of `result_sets`, and return how many changed."""
    changed_count = 0
    for result_set in result_sets:
        texts = _serialize_result_files(History(store.suite, result_set), store.machines.get(result_set.machine, {}))
        store.save_conversion(result_set)
        directory = store.directory / result_set.machine
        suffix = _get_file_suffix(result_set)
        derived_paths = {path for path in directory.glob("*.json") if path.name[8:] == suffix and is_derived(path)}
        for path in (derived_paths | {directory / name for name in texts}) - store.damaged_paths:
            if path.name not in texts:
                path.unlink()
            elif path.exists() and path.read_bytes() == texts[path.name].encode():
                continue
            else:
                write_atomically(path, texts[path.name])
            changed_count += 1
    return changed_count


def export_results(store: ResultStore, histories: Iterable[History], directory: Path) -> None:
    """Write a results directory for the parts of asv that run unchanged, so that they never read stale files."""
    store.suite.save_to(directory)
    for history in histories:
        hardware = store.machines.get(history.machine, {"machine": history.machine, "version": 1})
        texts = _serialize_result_files(history, hardware) | {"machine.json": json.dumps(hardware)}
        (directory / history.machine).mkdir(exist_ok=True)
        for name, text in texts.items():
            (directory / history.machine / name).write_text(text, encoding="utf-8")
