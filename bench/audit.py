"""Audits the committed record. The parts that measure need the kind of hardware that it was recorded on."""

import random
import shutil
import subprocess
from datetime import timedelta
from functools import cache
from itertools import combinations, pairwise
from math import log
from pathlib import Path
from statistics import median

from asv_jax.analysis.history import History
from asv_jax.storage.store import ResultStore
from asv_jax.suites import metrics
from asv_jax.system import hardware
from bench.harness import ROOT, create_tracker, install_releases, print_result, time_command

ROW_COUNT, PROCESS_COUNT = 30, 10
# Freed memory must leave the process, or else a call's peak would not show.
PEAK_MEMORY_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": "262144"}


@cache
def _load_history() -> History:
    """Return the history of the largest result set."""
    store = ResultStore(ROOT / "machines")
    return History(store.suite, max(store.result_sets.values(), key=lambda result_set: result_set.coverage))


def _has_recorded_hardware() -> bool:
    current, recorded = hardware.detect_hardware().name, _load_history().machine
    if current != recorded:
        print_result(f"Not run: the record is of {recorded}", f"this is {current}")
    return current == recorded


def _count_megabytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def _check_controls(history: History) -> bool:
    """Where the same NumPy or Python code runs on two releases, any difference is the machine's."""
    within = []
    for analysis in history.analyses:
        if analysis.series.library in ("numpy", "python") and analysis.series.metric is metrics.RUN:
            pairs = [
                pair
                for pair in combinations(analysis.measured_builds, 2)
                if analysis.series.library not in history.get_changed_packages(*pair)
            ]
            case_within = [1 / 1.1 <= (analysis.compare_builds(*pair).ratio or 0) <= 1.1 for pair in pairs]
            print_result(f"  {analysis.series.case}", f"{sum(case_within) / len(case_within):.1%}")
            within += case_within
    share = sum(within) / len(within)
    return print_result(f"Of {len(within)} pairs of controls, those within 1.1x", f"{share:.1%}", "98%", share >= 0.98)


def _check_inconclusive(history: History) -> list[bool]:
    timings = [analysis for analysis in history.judged_analyses if analysis.series.unit == "seconds"]
    comparisons = [
        analysis.compare_builds(*pair) for analysis in timings for pair in pairwise(analysis.measured_builds)
    ]
    inconclusive = [comparison for comparison in comparisons if comparison.is_inconclusive]
    wide_count, share = (
        sum(abs(comparison.signed_log_ratio) + comparison.ci_half_width >= log(1.3) for comparison in inconclusive),
        len(inconclusive) / len(comparisons),
    )
    return [
        print_result(
            f"Of {len(comparisons)} neighbouring timings, those undecided", f"{share:.1%}", "at most 2%", share <= 0.02
        ),
        print_result("Those that could hide 1.3x", str(wide_count), "none", not wide_count),
    ]


def audit_record(scratch_directory: Path) -> list[bool]:
    history, size = _load_history(), _count_megabytes(ROOT / "machines")
    return [
        _check_controls(history),
        *_check_inconclusive(history),
        print_result("machines/", f"{size:.1f} MB", "under 20 MB", size < 20),
    ]


def _draw_comparison(history: History, is_change: bool, rng: random.Random):
    """Draw one row of `asv compare`. A ratio of values below `min_absolute_change` is meaningless."""
    while True:
        analysis, (a, b) = rng.choice(history.judged_analyses), sorted(rng.sample(history.releases, 2))
        metric, comparison = analysis.series.metric, analysis.compare_builds(a.label, b.label)
        if metric in metrics.STANDARD_METRICS.values() and comparison.ratio and comparison.is_change == is_change:
            is_large = min(analysis.get_result(release.label).value for release in (a, b)) > metric.min_absolute_change
            if is_large and analysis.series.workload != "overheads.Import":  # whose peak is another process's
                return analysis.series, a.label, b.label, comparison


def _measure_in_plain_interpreter(python: Path, series) -> float:
    case = [
        series.benchmark_metadata["module"],
        series.benchmark_metadata["owner"],
        f"({', '.join(series.values)},)",
        series.metric.name,
    ]
    variables = {"PYTHONPATH": str(ROOT), **(PEAK_MEMORY_VARIABLES if series.metric is metrics.PEAKMEM else {})}
    return float(subprocess.check_output([python, "-B", "-P", ROOT / "bench/plain_case.py", *case], env=variables))


def remeasure_record(scratch_directory: Path) -> list[bool]:
    """Half of the rows are marked as changes, and half are not."""
    if not _has_recorded_hardware():
        return []
    history, pythons, rng, agreeing_count = _load_history(), install_releases("ALL"), random.Random(0), 0
    for row in range(ROW_COUNT):
        series, a, b, comparison = _draw_comparison(history, row % 2 == 0, rng)
        pairs = [
            (_measure_in_plain_interpreter(pythons[a], series), _measure_in_plain_interpreter(pythons[b], series))
            for _ in range(PROCESS_COUNT)
        ]
        ratio = median(after for _, after in pairs) / median(before for before, _ in pairs)
        agrees = abs(log(ratio / comparison.ratio)) <= log(1.15)
        agreeing_count += agrees
        print_result(
            f"  {series.name}, {a} to {b}, {comparison.verdict}",
            f"{comparison.ratio:.2f}x, {ratio:.2f}x" + " !" * (not agrees),
        )
    return [
        print_result(
            "Ratios within 1.15x of plain interpreters'", f"{agreeing_count} of {ROW_COUNT}", "28", agreeing_count >= 28
        )
    ]


def measure_growth(scratch_directory: Path) -> list[bool]:
    """Remove the newest release and measure it again, as a scheduled run would."""
    if not _has_recorded_hardware():
        return []
    directory, releases = create_tracker(scratch_directory / "growth", ROOT / "benchmarks"), _load_history().releases
    shutil.copytree(ROOT / "machines" / _load_history().machine, directory / "machines" / _load_history().machine)
    shutil.copy(ROOT / "machines/benchmarks.json", directory / "machines")
    time_command(directory, "asv", "rm", "-y", f"commit_hash={releases[-1].name}")
    before = _count_megabytes(directory)
    time_command(directory, "asv", "run", releases[-1].name, "--no-pull", exit_codes=(0, 2))
    releases_per_year = sum(
        releases[-1].published_at - release.published_at < timedelta(days=365) for release in releases
    )
    added = releases_per_year * (_count_megabytes(directory) - before)
    return [
        print_result(f"What a year's {releases_per_year} releases add", f"{added:.1f} MB", "under 10 MB", added < 10)
    ]
