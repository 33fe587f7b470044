"""Whether two histories of the same cases agree, and how many of their neighbouring timings are undecided."""

from collections import Counter
from itertools import combinations, pairwise
from math import log
from pathlib import Path

from asv_jax.analysis.history import History
from asv_jax.storage.store import ResultStore
from bench.harness import ROOT, create_tracker, install_releases, print_result, time_command

# The seven of tests/data/rounds, and three with known regressions.
CASES = [
    "kernels.Attention('cpu')",
    "kernels.Cumsum('cpu')",
    "kernels.Fft('cpu')",
    "kernels.Gather('cpu')",
    "kernels.Sort('cpu')",
    "linalg.Matmul('jax', 'float32', 1000, 'cpu')",
    "overheads.Dispatch('jit', 'cpu')",
    "loops.WhileScalar('cpu')",
    "loops.ScanSmallMatrix('cpu')",
    "linalg.BatchedSolve('cpu')",
]
SELECTION = [word for case in CASES for word in ("-b", case)]
MAX_LOG_RATIO_ERROR = log(1.1)


def _load_history(directory: Path) -> History:
    store = ResultStore(directory / "machines")
    (result_set,) = store.result_sets.values()
    return History(
        store.suite, result_set, series=[one for one in store.suite.select_series(CASES) if one.metric.name == "run"]
    )


def _count_contradictions(history: History, other: History) -> int:
    """Count the change points of `history` for which `other` finds no change, or a change in the opposite direction."""
    count = 0
    for analysis in history.analyses:
        for change_point in analysis.change_points:
            comparison = other.get_analysis(other.suite.series[analysis.series.name]).compare_builds(
                change_point.before, change_point.after
            )
            if comparison.verdict == "same" or (
                comparison.is_change and comparison.verdict != change_point.comparison.verdict
            ):
                count += 1
                print_result(
                    f"  {analysis.series.case} in {change_point.after}",
                    f"{change_point.comparison.ratio:.2f}x, {comparison.ratio:.2f}x",
                )
    return count


def _compute_share_of_suite() -> float:
    """Return the share of `CASES` in the default suite's time, in the recorded runs that measured every release."""
    store, seconds = ResultStore(ROOT / "machines"), Counter()
    result_set = max(store.result_sets.values(), key=lambda result_set: result_set.coverage)
    for one in store.suite.series.values():
        observations = result_set.get_records(one).observations
        build_counts = Counter(run_id for run_id, _ in {(o.run, o.build) for o in observations})
        seconds[one.case] += sum(o.seconds for o in observations if build_counts[o.run] == len(result_set.releases))
    return sum(seconds[case] for case in CASES) / seconds.total()


def _count_undecided(directory: Path) -> tuple[int, int]:
    """Return the number of undecided run and compile times of neighbouring releases, and the number of all."""
    store = ResultStore(directory / "machines")
    (result_set,) = store.result_sets.values()
    timings = [one for one in store.suite.select_series(CASES) if one.metric.name in ("run", "compile")]
    undecided_count = pair_count = 0
    for analysis in History(store.suite, result_set, series=timings).analyses:
        comparisons = [analysis.compare_builds(*pair) for pair in pairwise(analysis.measured_builds)]
        if count := sum(comparison.is_inconclusive for comparison in comparisons):
            print_result(f"  {analysis.series.name}", f"{count} undecided")
        undecided_count, pair_count = undecided_count + count, pair_count + len(comparisons)
    return undecided_count, pair_count


def _measure_history(directory: Path) -> list[bool]:
    seconds = time_command(create_tracker(directory, ROOT / "benchmarks"), "asv", "run", "ALL", "--no-pull", *SELECTION)
    hours = seconds / _compute_share_of_suite() / 3600
    undecided_count, pair_count = _count_undecided(directory)
    share = undecided_count / pair_count
    label = f"The default suite on 42 releases, from {seconds:.0f} s for ten cases"
    return [
        print_result(label, f"{hours:.1f} h", "under 2 h", hours < 2),
        print_result("Neighbouring timings that are undecided", f"{share:.1%} of {pair_count}", "5%", share <= 0.05),
    ]


def measure_agreement(scratch_directory: Path) -> list[bool]:
    install_releases("ALL")
    directories = [scratch_directory / name for name in ("first", "second")]
    targets_met = [is_met for directory in directories for is_met in _measure_history(directory)]
    first, second = map(_load_history, directories)
    agreeing = []
    for first_analysis, second_analysis in zip(first.analyses, second.analyses, strict=True):
        offsets = [
            log(first_analysis.get_result(build).value / second_analysis.get_result(build).value)
            for build in first_analysis.measured_builds
        ]
        agrees = [abs(a - b) <= MAX_LOG_RATIO_ERROR for a, b in combinations(offsets, 2)]
        print_result(f"  {first_analysis.series.case}", f"{sum(agrees) / len(agrees):.0%}")
        agreeing += agrees
    share = sum(agreeing) / len(agreeing)
    contradiction_count = _count_contradictions(first, second) + _count_contradictions(second, first)
    finding_count = sum(len(analysis.change_points) for history in (first, second) for analysis in history.analyses)
    return [
        *targets_met,
        print_result("Ratios of all pairs that agree within 1.1x", f"{share:.1%}", "97%", share >= 0.97),
        print_result(
            "Findings that the other run contradicts",
            f"{contradiction_count} of {finding_count}",
            "none",
            not contradiction_count,
        ),
    ]
