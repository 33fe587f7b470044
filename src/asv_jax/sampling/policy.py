"""The sampling policy: which builds get rounds, how many, and how many cycles a round takes. It does no I/O.

`plan_*` choose the builds of a run. `request_*` choose the next round: every adjacent pair gets a minimum number, and
further rounds go only to undecided comparisons, mostly at the ends of segments. The budgets limit those requests.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from math import inf, log, sqrt
from statistics import median

from asv_jax.analysis import cliffs, comparisons
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.stats import significance
from asv_jax.stats.cycles import fit_cycles
from asv_jax.stats.grouped import MAD_TO_SD
from asv_jax.storage.records import SampleError
from asv_jax.storage.run_file import Sample
from asv_jax.suites import metrics
from asv_jax.suites.series import Series

FAILURE_ATTEMPTS = 2  # a failure must recur before it is reported
MAX_EQUIVALENCE_ROUNDS = 24  # for a pair that shows no change, at the default threshold
MAX_SINGLE_BUILD_ROUNDS = 6  # for a build that has nothing to be compared with
MAX_REFERENCE_ROUNDS = 8
UNJUDGED_ROUNDS = 5  # two outliers cannot move the median of this many
MIN_LARGE_CHANGE_ROUNDS = 6  # regardless of the time budget, while a pair could contain a large regression
EXTRA_CONFIRMATION_PAIRS = 5  # beyond the minimum that can confirm a clear change, regardless of the time budget
MIN_RELATIVE_CI_HALF_WIDTH = 1 / 4  # of the equivalence margin: an undecided ratio this precise is on the threshold
BISECTION_ROUND_COUNTS = (2, 4, 8, 12)  # a build gets the next count while its interval contains half the change
SINGLE_BUILD_BUDGET_SECONDS = 3.0  # replaces the REFINING budget for a build that has nothing to be compared with

MAX_KILL_COUNT = 2  # external kills, after which a build is left unmeasured
# A series is no longer sampled on a build once the costs of its errors add up to 1.
RETRY_COST = {"skipped": 1.0, "hung": 0.34, "failed": 0.2, "lacks": 0.2}

MAX_BLOCK_SIZE = 8  # live processes. More would make a cycle longer than the host keeps one speed
ANCHOR_INTERVAL = MAX_BLOCK_SIZE - 2  # in a long timeline, the distance between builds that share rounds with the first
MIN_BURST_SECONDS, MAX_BURST_SECONDS = 0.005, 0.04
MIN_CYCLE_COUNT = 6
UNCOMPARED_SECONDS = 0.06  # for all processes together, in a round that needs no precise ratio
MAX_TIMING_SECONDS = 0.2  # per process. By then, another process costs less than as many cycles again
# The standard error that a round aims at, as a fraction of the equivalence margin or of a change. A rank test counts
# mostly the signs of the differences, so more precision would not save rounds.
MARGIN_PRECISION_FRACTION, CHANGE_PRECISION_FRACTION = 1 / 5, 1 / 4
OBVIOUS_LOG_RATIO = log(2)  # more than a busy host causes, so a change this large needs no interleaving
ONE_TIME_METRICS = (metrics.COMPILE, metrics.FIRST_CALL, metrics.RUN_ONCE, metrics.REST)  # cycles do not refine these
MIN_SCATTER_PAIR_COUNT = 4  # to estimate the scatter between processes


class Priority(IntEnum):
    """Lower priorities have smaller time budgets."""

    REFINING = 0  # no change is estimated, but a small one is not ruled out
    DECIDING = 1  # a change is suspected, or a sizeable one is not ruled out
    CONFIRMING = 2  # a change is likely
    ESSENTIAL = 3


# Sampling time of one case, after which only higher priorities get rounds: (per build, minimum in total).
TIME_BUDGET_SECONDS = {
    Priority.REFINING: (1.0, 10.0),
    Priority.DECIDING: (1.3, 13.0),
    Priority.CONFIRMING: (2.4, 24.0),
}


@dataclass(frozen=True)
class SamplingPlan:
    """The builds of one run, for one group of cases."""

    builds: list[str]  # in the timeline's order
    reference_pairs: tuple[tuple[str, str], ...] = ()  # (distant recorded build, new build)
    resume: bool = False  # whether samples of earlier runs count, so that only missing ones are taken
    until_decided: bool = True  # if false, sampling stops at the minimum round count
    min_rounds: int = 0
    effort: float = 1.0  # multiplies the time and rounds that an undecided comparison may take
    run_id: str = ""  # rounds of this run and later ones count towards the limit for a pair
    baseline_labels: dict[str, str] = field(default_factory=dict)  # the baseline of each variation

    def get_main_builds(self, builds: list[str]) -> list[str]:
        return [build for build in builds if build not in self.baseline_labels]

    def list_neighbours(self, builds: list[str]) -> list[tuple[str, str]]:
        """Return the pairs of `builds` that need a verdict."""
        varied = [(self.baseline_labels[build], build) for build in builds if self.baseline_labels.get(build) in builds]
        return [*pairwise(self.get_main_builds(builds)), *varied]


@dataclass(frozen=True)
class RoundRequest:
    series: tuple[Series, ...]
    builds: tuple[str, ...]
    priority: Priority
    direction: int = 0  # of the change that is suspected between the two builds
    size: float = 0.0
    count: int = 1  # the rounds that it needs for certain
    precision: float = inf  # see `get_precision`


def plan_reference_builds(requested: list[str], recorded: set[str], timeline: list[str]) -> SamplingPlan:
    """Plan `requested` with reference builds from `recorded`, which have an estimate and can be installed here.

    A new build shares rounds with its predecessor and with one distant build. With the predecessor alone, each
    release's estimation error would accumulate in all later ones.
    """
    order = timeline.index
    new = [build for build in requested if build not in recorded]
    known = sorted(recorded, key=order)
    if not new or not known:
        return SamplingPlan(requested)
    neighbours = set()
    for build in new:
        neighbours.update([other for other in known if order(other) < order(build)][-1:])
        neighbours.update([other for other in known if order(other) > order(build)][:1])
    builds = sorted(neighbours.union(requested), key=order)
    if len(recorded.intersection(builds)) > 1 or len(known) == 1:
        return SamplingPlan(builds)
    # Always the same end of the history, so that every later release is one step from it.
    distant = known[-1] if known[0] in builds else known[0]
    return SamplingPlan(builds, reference_pairs=((distant, new[-1]),))


def plan_with_history(
    analyses: list[SeriesAnalysis], requested: list[str], timeline: list[str], is_available: Callable[[str], bool]
) -> SamplingPlan:
    """Plan `requested` together with the recorded builds in `analyses` that connect them to the history."""
    finished = {build for build in requested if any(analysis.is_finished(build) for analysis in analyses)}
    measured = {build for analysis in analyses for build in analysis.measured_builds if build not in requested}
    available = set(filter(is_available, measured))
    # A release that was only ever measured alone still needs reference builds.
    is_disconnected = len(requested) == 1 and not any(analysis.is_connected(requested[0]) for analysis in analyses)
    return plan_reference_builds(requested, available if is_disconnected else available | finished, timeline)


def plan_resumed_run(
    plan: SamplingPlan,
    analyses: list[SeriesAnalysis],
    requested: list[str],
    timeline: list[str],
    needs_repeat: Callable[[SeriesAnalysis, str], bool],
) -> list[SamplingPlan]:
    """Return a plan for the builds to measure again, if there are any, and then `plan` limited to missing samples."""
    repeated = [build for build in requested if any(needs_repeat(analysis, build) for analysis in analyses)]
    # Without a working build as a control, a recurring failure could be the machine's.
    control = [build for build in requested if build not in repeated and build in analyses[0].rounds][:1]
    repeat_plans = [SamplingPlan(sorted([*repeated, *control], key=timeline.index))] if repeated else []
    return [*repeat_plans, replace(plan, resume=True)]


def _get_min_rounds(series: Series, plan: SamplingPlan) -> int:
    requested = plan.min_rounds or (series.benchmark.get("rounds", 0) if not series.is_workload else 0)
    is_noisy = series.metric.min_rounds > 1
    # An unjudged metric gets no further rounds, so its median must be robust from the start.
    metric_minimum = UNJUDGED_ROUNDS if is_noisy and not series.metric.is_judged else series.metric.min_rounds
    return max(metric_minimum, requested if is_noisy else 0)


def _is_pending(analysis: SeriesAnalysis, plan: SamplingPlan, *builds: str) -> bool:
    if plan.min_rounds and not plan.until_decided:  # bisection needs these rounds even for finished builds
        return True
    is_complete = all(analysis.get_result(build).state in ("done", "failed", "skipped") for build in builds)
    return not (plan.resume and is_complete and analysis.is_finished(*builds))


def _request_attempts(analysis: SeriesAnalysis, plan: SamplingPlan) -> Iterator[RoundRequest]:
    """Request first attempts, and retries of failures. A working build joins as a control for machine failures."""
    series, builds = (analysis.series,), plan.builds
    states = {build: analysis.get_result(build).state for build in builds}
    for index, build in enumerate(builds):
        if states[build] == "missing" or (states[build] == "partial" and build not in analysis.rounds):
            others = [*reversed(builds[:index]), *builds[index + 1 :]]
            control = [other for other in others if states[other] not in ("failed", "skipped")][:1]
            yield RoundRequest(
                series, (*control, build), Priority.ESSENTIAL, count=_get_min_rounds(analysis.series, plan)
            )
        failures = analysis.failures.get(build, [])
        # A second timeout is worth its duration only where it could be a finding.
        has_timed_out = any(failure.error and failure.error.kind == "hung" for failure in failures)
        if 0 < len(failures) < FAILURE_ATTEMPTS and not has_timed_out and _is_pending(analysis, plan, build):
            yield RoundRequest(series, (build,), Priority.ESSENTIAL)
    tried = [build for build in builds if build in analysis.rounds or build in analysis.failures]
    for a, b in plan.list_neighbours(tried):
        is_onset = a in analysis.rounds and b in analysis.failures and analysis.series.metric.is_judged
        if (
            is_onset
            and plan.until_decided
            and not analysis.is_failure_confirmed(a, b)
            and _is_pending(analysis, plan, a, b)
        ):
            yield RoundRequest(series, (a, b), Priority.ESSENTIAL)


def _request_decision(analysis: SeriesAnalysis, a: str, b: str, family: int, plan: SamplingPlan) -> RoundRequest | None:
    """Return the request for a pair that has had its minimum rounds, or None if it needs no more."""
    verdict, log_ratio, ci_half_width = analysis.get_verdict(a, b)
    pairs, equivalence_margin, series = (
        len(analysis.get_paired_values(a, b)),
        analysis.get_equivalence_margin(a, b),
        (analysis.series,),
    )
    own_pair_count = len(analysis.get_paired_values(a, b, since=(plan.run_id, 0)))
    if verdict in ("same", "worse", "better") or own_pair_count >= significance.INTERIM_SAMPLE_SIZES[-1]:
        return None
    if abs(log_ratio) >= equivalence_margin:
        is_clear = (
            abs(log_ratio) - ci_half_width > equivalence_margin / 2
            and significance.count_missing_pairs(pairs, family) + EXTRA_CONFIRMATION_PAIRS > 0
        )
        is_large = abs(log_ratio) + ci_half_width >= log(comparisons.LARGE_RATIO) and pairs < MIN_LARGE_CHANGE_ROUNDS
        is_likely = abs(log_ratio) >= min(ci_half_width, 1.5 * equivalence_margin)
        priority = (
            Priority.ESSENTIAL if is_clear or is_large else Priority.CONFIRMING if is_likely else Priority.DECIDING
        )
        direction = 1 if analysis.estimates.by_build[b].log_value > analysis.estimates.by_build[a].log_value else -1
        count = significance.count_missing_pairs(pairs, family) if is_clear else 1
        return RoundRequest(series, (a, b), priority, direction, abs(log_ratio), count)
    if analysis.may_contain_large_regression(a, b, abs(log_ratio), ci_half_width):
        return RoundRequest(
            series, (a, b), Priority.ESSENTIAL if pairs < MIN_LARGE_CHANGE_ROUNDS else Priority.DECIDING
        )
    if ci_half_width < MIN_RELATIVE_CI_HALF_WIDTH * equivalence_margin:
        return None
    if abs(log_ratio) + ci_half_width >= 2 * equivalence_margin:
        return RoundRequest(series, (a, b), Priority.DECIDING)
    max_rounds = (
        plan.effort * MAX_EQUIVALENCE_ROUNDS * max(1, log(comparisons.DEFAULT_FACTOR) / equivalence_margin) ** 2
    )
    return RoundRequest(series, (a, b), Priority.REFINING) if pairs < max_rounds else None


def _find_non_adjacent_pairs(analysis: SeriesAnalysis, running: list[str]) -> list[tuple[str, str]]:
    """Return the pairs that test for a gradual change in a segment, or for the fix of a regression."""
    pairs = analysis.find_gradual_candidates(running)
    change_points = [
        change_point
        for change_point in analysis.change_points
        if change_point.before in running and change_point.after in running
    ]
    for index, change_point in enumerate(change_points):
        if change_point.comparison.verdict == "worse":
            for improvement in (later for later in change_points[index + 1 :] if later.comparison.verdict == "better"):
                _, log_ratio, ci_half_width = analysis.get_verdict(change_point.before, improvement.after)
                equivalence_margin = analysis.get_equivalence_margin(change_point.before, improvement.after)
                if abs(log_ratio - equivalence_margin) < ci_half_width:
                    pairs.append((change_point.before, improvement.after))
                if log_ratio < equivalence_margin:
                    break
    return pairs


def _request_single_build(
    analysis: SeriesAnalysis, build: str, min_rounds: int, until_decided: bool
) -> Iterator[RoundRequest]:
    count, estimate = len(analysis.rounds[build]), analysis.estimates.by_build[build]
    width = analysis.scale.to_log_value(estimate.high) - analysis.scale.to_log_value(estimate.value)
    if count < min_rounds:
        yield RoundRequest((analysis.series,), (build,), Priority.ESSENTIAL, count=min_rounds - count)
    elif (
        until_decided
        and analysis.series.metric.is_judged
        and count < MAX_SINGLE_BUILD_ROUNDS
        and width > analysis.get_equivalence_margin(build, build)
    ):
        yield RoundRequest((analysis.series,), (build,), Priority.REFINING)


def _request_anchor_rounds(analysis: SeriesAnalysis, builds: list[str], plan: SamplingPlan) -> Iterator[RoundRequest]:
    """Connect a build of each block to the first build, or each block's error would carry over to all later ones."""
    for build in builds[2 * ANCHOR_INTERVAL :: ANCHOR_INTERVAL]:
        pair_count = len(analysis.get_paired_values(builds[0], build))
        if pair_count < analysis.series.metric.min_rounds and _is_pending(analysis, plan, builds[0], build):
            yield RoundRequest((analysis.series,), (builds[0], build), Priority.ESSENTIAL)


def get_precision(analysis: SeriesAnalysis, builds: tuple[str, ...]) -> float:
    """Return the standard error of a process's log value, at which the cycles of a round of `builds` may stop.

    Cycles cannot reduce the scatter that belongs to processes, as from their heaps. Aiming at half of the observed
    scatter tells the causes apart: it takes more cycles if the host causes it, and few if the processes do.
    """
    if (
        len(builds) == 1
        or not analysis.series.metric.follows_machine_speed
        or analysis.series.metric in ONE_TIME_METRICS
    ):
        return inf
    differences = [b - a for a, b in analysis.get_paired_values(builds[0], builds[1])]
    change = median(differences or [0])
    if abs(change) >= OBVIOUS_LOG_RATIO:
        return inf
    precision = max(MARGIN_PRECISION_FRACTION * log(analysis.min_ratio), CHANGE_PRECISION_FRACTION * abs(change))
    if len(differences) < MIN_SCATTER_PAIR_COUNT:
        return precision
    scatter = MAD_TO_SD * median(abs(difference - change) for difference in differences) / sqrt(2)
    return max(precision, scatter / 2)


def request_series_rounds(analysis: SeriesAnalysis, plan: SamplingPlan, family: int) -> Iterator[RoundRequest]:
    yield from _request_attempts(analysis, plan)
    series, min_rounds = (analysis.series,), _get_min_rounds(analysis.series, plan)
    running = [build for build in plan.builds if build in analysis.rounds]
    if len(running) == 1 and _is_pending(analysis, plan, *running):
        yield from _request_single_build(analysis, running[0], min_rounds, plan.until_decided)
    needs_verdict = plan.until_decided and analysis.series.metric.is_judged
    neighbours, main_builds = plan.list_neighbours(running), plan.get_main_builds(running)
    if needs_verdict and analysis.series.metric.follows_machine_speed:
        yield from _request_anchor_rounds(analysis, main_builds, plan)
    for a, b in [*neighbours, *(_find_non_adjacent_pairs(analysis, main_builds) if needs_verdict else [])]:
        if plan.effort == 1 and not _is_pending(analysis, plan, a, b):  # a higher effort reopens finished pairs
            continue
        if (a, b) in neighbours and (missing_count := min_rounds - len(analysis.get_paired_values(a, b))) > 0:
            yield RoundRequest(series, (a, b), Priority.ESSENTIAL, count=missing_count)
        elif needs_verdict and (request := _request_decision(analysis, a, b, family, plan)):
            yield request


def request_reference_rounds(analysis: SeriesAnalysis, plan: SamplingPlan) -> Iterator[RoundRequest]:
    """A reference pair needs a precise ratio, not a verdict. `analysis` must hold only this run's observations."""
    for distant, new in plan.reference_pairs:
        if new in analysis.rounds and analysis.get_result(distant).state not in ("failed", "skipped"):
            pairs = len(analysis.get_paired_values(distant, new))
            if pairs < _get_min_rounds(analysis.series, plan):
                yield RoundRequest((analysis.series,), (distant, new), Priority.ESSENTIAL)
            elif (
                pairs < MAX_REFERENCE_ROUNDS
                and analysis.get_verdict(distant, new)[2] > analysis.get_equivalence_margin(distant, new) / 2
            ):
                yield RoundRequest((analysis.series,), (distant, new), Priority.REFINING)


def request_cliff_rounds(slow: SeriesAnalysis, fast: SeriesAnalysis, plan: SamplingPlan) -> Iterator[RoundRequest]:
    both = (slow.series, fast.series)
    builds = [b for b in plan.builds if b in slow.rounds and b in fast.rounds]
    builds = [b for b in builds if _is_pending(slow, plan, b) or _is_pending(fast, plan, b)]
    compared = cliffs.compute_ratios(slow, fast)
    yield from (RoundRequest(both, (build,), Priority.ESSENTIAL) for build in builds if build not in compared)
    required_pairs = significance.get_min_pair_count(comparisons.MAX_FAMILY_SIZE) + EXTRA_CONFIRMATION_PAIRS
    for span in cliffs.find_spans(slow, fast) if plan.until_decided else []:
        if not span.is_confirmed and len(span.pairs) < 2 * required_pairs:
            priority = Priority.ESSENTIAL if len(span.pairs) < required_pairs else Priority.DECIDING
            yield from (RoundRequest(both, (build,), priority) for build in span.ratios if build in builds)


def is_within_time_budget(request: RoundRequest, plan: SamplingPlan, seconds_per_case: float) -> bool:
    if request.priority is Priority.ESSENTIAL:
        return True
    build_count = len(plan.builds) + len(plan.reference_pairs)
    per_build, minimum = TIME_BUDGET_SECONDS[request.priority]
    is_single_build = request.priority is Priority.REFINING and build_count == 1
    budget = SINGLE_BUILD_BUDGET_SECONDS if is_single_build else max(per_build * build_count, minimum)
    return seconds_per_case / plan.effort < budget


class ErrorBudget:
    """Stops the sampling of a series on a build after repeated errors or external kills."""

    def __init__(self) -> None:
        self._kill_counts: Counter[tuple[str, str]] = Counter()  # by process key and build
        self._costs: defaultdict[tuple[str, str], float] = defaultdict(float)  # by series name and build

    def add_sample(self, process_key: str, build: str, sample: Sample) -> None:
        if not sample.results:
            self._kill_counts[process_key, build] += 1
        for name, result in sample.results.items():
            if isinstance(result, SampleError):
                self._costs[name, build] += RETRY_COST[result.kind]

    def is_killed(self, series: Series, build: str) -> bool:
        return self._kill_counts[series.process_key, build] >= MAX_KILL_COUNT

    def allows_request(self, request: RoundRequest) -> bool:
        return all(
            not self.is_killed(series, build) and self._costs[series.name, build] < 1
            for series in request.series
            for build in request.builds
        )


def get_block_size(case_count: int, max_live_count: float) -> int:
    """Where only one process may be alive, those of a block run one after another, so their number does not matter."""
    size = max(MAX_BLOCK_SIZE, 2 * case_count)
    return size if max_live_count == 1 else int(min(size, max_live_count))


def get_burst_seconds(durations: list[list[float]]) -> float:
    """`durations` has each process's seconds per call. Beside a slow call there are few cycles, so bursts grow."""
    slowest = max((values[-1] for values in durations if values), default=0.0)
    return min(max(slowest / 2, MIN_BURST_SECONDS), MAX_BURST_SECONDS)  # half, so that a similar call is made once


def needs_more_cycles(durations: list[list[float]], seconds_per_process: float, precision: float) -> bool:
    """`durations` has each process's seconds per call in each cycle so far."""
    if len(durations) == 1 or precision == inf:
        return seconds_per_process * len(durations) < UNCOMPARED_SECONDS
    if seconds_per_process >= MAX_TIMING_SECONDS:
        return False
    return len(durations[0]) < MIN_CYCLE_COUNT or fit_cycles(durations).standard_error > precision
