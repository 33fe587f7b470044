"""How often planted slowdowns are found, and how often unchanged code gets a finding."""

import random
import shutil
from pathlib import Path

from asv_jax.analysis.comparisons import DEFAULT_FACTOR, Thresholds
from asv_jax.analysis.history import History
from asv_jax.storage.store import ResultStore
from bench.harness import DATA, PAIR, ROOT, create_tracker, print_result, time_command

COMPARISON_COUNT = 20
FINE_FACTOR = 1.03
# The planted slowdown, the --factor, the number of such cases, and how many must be found.
PLANTED_TARGETS = [(1.2, 1.1, 20, 20), (1.05, 1.03, 10, 9), (1.03, 1.02, 10, 8)]
MAX_FINE_CASE_SECONDS = 8
NOISY_SUITE = """
from . import stencil_diff_grad, vmap_segment_sum

class Noisy:
    params = ["stencil_diff_grad", "vmap_segment_sum"]
    call = None

    def setup(self, name):
        self.call = self.call or globals()[name].setup()

    def time_run(self, name):
        self.call()
"""


def run_continuous(directory: Path, factor: float, *patterns: str):
    """Return the duration of `asv continuous` in seconds, and its analysis result."""
    selection = [word for pattern in patterns for word in ("-b", pattern)]
    seconds = time_command(
        directory, "asv", "continuous", *PAIR, f"--factor={factor}", *selection, exit_codes=(0, 1, 3)
    )
    store = ResultStore(directory / "machines")
    (result_set,) = store.result_sets.values()
    return seconds, History(store.suite, result_set, Thresholds(factor)).analyse_history()


def _print_inconclusive(result) -> None:
    for finding in result.inconclusive:
        print_result(f"  {finding.series.name}", f"{finding.kind}, {finding.comparison.ratio:.2f}x")


def measure_detection_rate(scratch_directory: Path) -> list[bool]:
    targets_met = []
    for slowdown, factor, case_count, min_count in PLANTED_TARGETS:
        tracker = create_tracker(scratch_directory / str(slowdown), ROOT / "bench/planted")
        seconds, result = run_continuous(tracker, factor, f"'{slowdown}x")
        _print_inconclusive(result)
        count = sum(finding.kind == "regression" for finding in result.findings)
        label, case_seconds = f"Planted {slowdown}x slowdowns found with --factor {factor}", seconds / case_count
        targets_met.append(print_result(label, f"{count} of {case_count}", str(min_count), count >= min_count))
        target = f"under {MAX_FINE_CASE_SECONDS} s" if factor == FINE_FACTOR else ""
        is_met = not target or case_seconds < MAX_FINE_CASE_SECONDS
        targets_met.append(print_result("Time for each of those", f"{case_seconds:.1f} s", target, is_met))
    return targets_met


def _compare_unchanged_code(scratch_directory: Path, factor: float) -> list[bool]:
    """Each comparison takes one of the two noisy files, and one case of the reference suite."""
    suite = shutil.copytree(DATA / "reference_suite", scratch_directory / f"suite{factor}" / "unchanged")
    for name in ("stencil_diff_grad.py", "vmap_segment_sum.py"):
        shutil.copy(DATA / "known_regressions" / name, suite)
    (suite / "noisy.py").write_text(NOISY_SUITE)
    listing = create_tracker(scratch_directory / f"listing{factor}", suite)
    time_command(listing, "asv", "run", PAIR[0], "--no-pull", "-b", "just-discover")
    timings = [one.name for one in ResultStore(listing / "machines").suite.select_series(["time_run"])]
    noisy = [name for name in timings if name.startswith("noisy")]
    others = random.Random(0).sample([name for name in timings if name not in noisy], COMPARISON_COUNT)
    false_positive_count = inconclusive_count = 0
    for index, other in enumerate(others):
        directory = create_tracker(scratch_directory / f"unchanged{factor}-{index}", suite)
        _, result = run_continuous(directory, factor, noisy[index % 2], other)
        false_positive_count += bool(result.findings)
        inconclusive_count += len(result.inconclusive)
        if factor == DEFAULT_FACTOR:
            _print_inconclusive(result)
        for finding in result.findings:
            print_result(f"  {finding.series.name}", f"{finding.comparison.ratio:.3f}x")
    label = f"Comparisons of unchanged code with a finding, at {factor}"
    case_count = 2 * COMPARISON_COUNT
    same_count = case_count - inconclusive_count - false_positive_count
    target = "95%" if factor == DEFAULT_FACTOR else ""
    return [
        print_result(label, f"{false_positive_count} of {COMPARISON_COUNT}", "at most 1", false_positive_count <= 1),
        print_result(
            "Cases in them that are called the same",
            f"{same_count} of {case_count}",
            target,
            not target or same_count >= 0.95 * case_count,
        ),
    ]


def measure_false_positive_rate(scratch_directory: Path) -> list[bool]:
    return [
        *_compare_unchanged_code(scratch_directory, DEFAULT_FACTOR),
        *_compare_unchanged_code(scratch_directory, FINE_FACTOR),
    ]
