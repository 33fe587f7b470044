"""Recommends a release to upgrade to. See docs/advice.md."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, log
from statistics import median
from typing import NamedTuple

from asv_jax.analysis.clearance import Status, decide_status
from asv_jax.analysis.comparisons import Comparison, Verdict
from asv_jax.analysis.history import Finding, History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.spec import BuildSpec
from asv_jax.suites import metrics
from asv_jax.suites.series import Series

MAX_RELATIVE_ERROR = 0.01  # an error that regresses past this is a wrong result
REGRESSION_WEIGHT = 2.0  # relative to an improvement of the same size, since regressions cause downgrades
COST_TOLERANCE = log(1.05)  # costs this close are equal, and then the newer release wins
FIX_GAIN = 10.0  # fixing a failure or a wrong output counts as an improvement of this log ratio
MIN_COVERAGE = 0.9  # the fraction of the current release's cases that a candidate must have been measured on
SUMMARY_METRICS = (metrics.RUN.name, metrics.COMPILE.name)


@dataclass(frozen=True)
class Breakage:
    series: Series
    reason: str  # empty for an error that has grown, which `error` then gives
    error: float | None = None
    is_of_output: bool = False
    is_new: bool = True  # false if it fails on the current release too


@dataclass
class UpgradeCandidate:
    """The effect on the selected cases of upgrading from the current release to `release`."""

    release: BuildSpec
    history: History
    case_count: int  # cases that run on the current release
    unmeasured_cases: set[str] = field(default_factory=set)  # those without a result on `release`
    inconclusive_cases: set[str] = field(default_factory=set)  # those with an inconclusive comparison
    regressed_series: list[Series] = field(default_factory=list)
    worst_regression: tuple[Series, Comparison] | None = None  # the largest, weighted by metric
    breakages: list[Breakage] = field(default_factory=list)
    fixed_breakages: list[Breakage] = field(default_factory=list)  # present only on the current release
    output_differences: list[Finding] = field(default_factory=list)  # neither side is shown to be wrong
    typical_ratios: dict[str, float | None] = field(default_factory=dict)  # ratios, by metric
    cost: float = 0.0

    @property
    def new_breakages(self) -> list[Breakage]:
        return [breakage for breakage in self.breakages if breakage.is_new]

    @property
    def status(self) -> Status:
        cases_by_verdict: dict[Verdict, object] = {
            "worse": self.regressed_series,
            "newly_failing": self.new_breakages or self.output_differences,
            "failing": self.breakages,
            "incomplete": self.unmeasured_cases,
            "unconfirmed": self.inconclusive_cases,
            "same": self.case_count,
        }
        verdicts = (verdict for verdict, cases in cases_by_verdict.items() if cases)
        return decide_status(verdicts, is_evidence_valid=not self.history.result_set.is_damaged)

    @property
    def is_covered(self) -> bool:
        return self.case_count - len(self.unmeasured_cases) >= max(MIN_COVERAGE * self.case_count, 1)

    @property
    def is_eligible(self) -> bool:
        return self.is_covered and not self.new_breakages


def _select_lowest_cost(candidates: list[UpgradeCandidate], current_cost: float = inf) -> UpgradeCandidate | None:
    lowest = min([current_cost, *(candidate.cost for candidate in candidates)])
    cheapest = (candidate for candidate in candidates if candidate.cost <= lowest + COST_TOLERANCE)
    return max(cheapest, key=lambda candidate: candidate.release, default=None)


@dataclass(frozen=True)
class Advice:
    current_release: BuildSpec
    history: History
    candidates: list[UpgradeCandidate]  # in version order

    @cached_property
    def chosen_candidate(self) -> UpgradeCandidate | None:
        """None means keeping the current release, whose cost is 0."""
        eligible = [candidate for candidate in self.candidates if candidate.is_eligible]
        return _select_lowest_cost(eligible, current_cost=0.0)

    @property
    def recommended(self) -> BuildSpec | None:
        """None if the choice depends on which of two outputs is correct."""
        if self.best_upgrade and self.best_upgrade.output_differences:
            return None
        return self.chosen_candidate.release if self.chosen_candidate else self.current_release

    @cached_property
    def best_upgrade(self) -> UpgradeCandidate | None:
        """The best eligible candidate, even if keeping the current release costs less. It has no new breakages."""
        eligible = [candidate for candidate in self.candidates if candidate.is_eligible]
        return self.chosen_candidate or _select_lowest_cost(eligible)

    @property
    def best_breaking_candidate(self) -> UpgradeCandidate | None:
        """The best ineligible candidate after `best_upgrade`, since its breakages may not affect the user."""
        last = self.best_upgrade.release if self.best_upgrade else self.current_release
        later = [candidate for candidate in self.candidates if last < candidate.release and candidate.is_covered]
        usable = [
            candidate
            for candidate in later
            if len({item.series.case for item in candidate.new_breakages}) < candidate.case_count
        ]
        return None if any(candidate.is_eligible for candidate in later) else _select_lowest_cost(usable)

    @property
    def is_inconclusive(self) -> bool:
        if self.best_upgrade:
            return self.best_upgrade.status is Status.INCONCLUSIVE
        return bool(self.candidates) and not any(candidate.is_covered for candidate in self.candidates)


def _select_series(series: Iterable[Series], user_kind: str = "") -> list[Series]:
    """Return the judged series of `user_kind`. Those that do not use JAX count only if there are no others."""
    judged = [item for item in series if item.metric.is_judged and user_kind in ("", item.user_kind)]
    return [item for item in judged if item.library == "jax"] or judged


class _Change(NamedTuple):
    analysis: SeriesAnalysis
    signed_log_ratio: float  # on the series' scale; negative for an improvement
    is_confirmed: bool = False
    is_inconclusive: bool = False  # both are true if confirmed changes lie between two disconnected builds


def _evaluate_change(analysis: SeriesAnalysis, a: str, b: str) -> _Change | None:
    """Return the contribution of one series to an upgrade from `a` to `b`, or None if they are equivalent."""
    verdict, log_ratio, half_width = analysis.get_verdict(a, b)
    if verdict in ("worse", "better"):
        return _Change(analysis, log_ratio, is_confirmed=True)
    if verdict == "same":
        return None
    if not analysis.may_contain_large_regression(a, b, log_ratio, half_width):
        return _Change(analysis, 0.0, is_inconclusive=True)
    if verdict != "disconnected":  # an unconfirmed regression counts, and an unconfirmed improvement does not
        return _Change(analysis, max(log_ratio, 0), is_inconclusive=True)
    # For disconnected builds, only the confirmed changes between them are known.
    confirmed_sum = analysis.sum_confirmed_changes(a, b)
    if abs(confirmed_sum) >= analysis.get_equivalence_margin(a, b):
        return _Change(analysis, confirmed_sum, is_confirmed=True, is_inconclusive=True)
    return _Change(analysis, 0.0, is_inconclusive=True)


def _compute_cost(changes: list[_Change], case_counts: Counter[str]) -> float:
    """`case_counts` has the number of cases in each workload, so that all workloads have equal weight."""
    total = 0.0
    for analysis, log_ratio, _, _ in changes:
        if log_ratio and (series := analysis.series).metric is not metrics.ERROR:
            direction_weight = REGRESSION_WEIGHT if log_ratio > 0 else 1
            total += series.metric.weight * log_ratio * direction_weight / case_counts[series.workload]
    return total / max(len(case_counts), 1)


def _find_worst_regression(regressions: list[_Change], a: str, b: str) -> tuple[Series, Comparison] | None:
    if not regressions:
        return None
    worst = max(regressions, key=lambda change: change.analysis.series.metric.weight * change.signed_log_ratio)
    if worst.is_inconclusive:
        return worst.analysis.series, Comparison("worse", signed_log_ratio=worst.signed_log_ratio)
    return worst.analysis.series, worst.analysis.compare_builds(a, b)


def _find_breakages(with_failures: list[SeriesAnalysis], regressions: list[_Change], a: str, b: str) -> list[Breakage]:
    failures: dict[str, Breakage] = {}  # by case, since its metrics fail together
    for analysis in with_failures:
        if reason := analysis.get_failure_reason(b) or analysis.describe_intermittent_failure(a, b):
            breakage = Breakage(analysis.series, reason, is_new=a not in analysis.failures)
            failures.setdefault(analysis.series.case, breakage)
    errors = {
        change.analysis.series: change.analysis.estimates.by_build[b].value
        for change in regressions
        if change.analysis.series.metric is metrics.ERROR
    }
    inaccurate = (Breakage(series, "", error) for series, error in errors.items() if error > MAX_RELATIVE_ERROR)
    return [*failures.values(), *inaccurate]


def _collect_changes(analyses: list[SeriesAnalysis], a: str, later: list[str]) -> dict[str, list[_Change]]:
    """Return the changes by later build. The outer loop is over series, for CPU cache locality."""
    by_build: dict[str, list[_Change]] = {b: [] for b in later}
    for analysis in (analysis for analysis in analyses if not analysis.is_flat):
        for b, changes in by_build.items():
            if b in analysis.rounds and (change := _evaluate_change(analysis, a, b)):
                changes.append(change)
    return by_build


def _compute_typical_ratio(analyses: list[SeriesAnalysis], a: str, b: str) -> float | None:
    """Return the median ratio over workloads, or None unless most series measured on `b` are conclusive.

    Inconclusive series are included, since excluding them would bias the median towards large changes.
    """
    measured = [analysis for analysis in analyses if b in analysis.rounds]
    by_workload: defaultdict[str, list[float]] = defaultdict(list)
    decided_count = 0
    for analysis in measured:
        if (ratio := analysis.compute_ratio(a, b)) is not None:
            by_workload[analysis.series.workload].append(ratio)
            decided_count += analysis.get_verdict(a, b)[0] in ("same", "worse", "better")
    return median(map(median, by_workload.values())) if 2 * decided_count > len(measured) else None


def _find_attempted_builds(analyses: list[SeriesAnalysis], a: str) -> defaultdict[str, set[str]]:
    """Return, by case, the builds on which it fails or can be compared with `a`."""
    builds_by_case: defaultdict[str, set[str]] = defaultdict(set)
    for analysis in analyses:
        builds_by_case[analysis.series.case].update(analysis.failures, analysis.rounds if a in analysis.rounds else ())
    return builds_by_case


def _find_fixes(analyses: list[SeriesAnalysis], current_build: str, b: str) -> list[Breakage]:
    fixes: dict[str, Breakage] = {}  # by case
    for analysis in analyses:
        if current_build in analysis.failures and b in analysis.rounds and b not in analysis.intermittent_failures:
            fixes[analysis.series.case] = Breakage(analysis.series, analysis.get_failure_reason(current_build))
    return list(fixes.values())


def _iterate_candidates(
    history: History, series: list[Series], current: BuildSpec, a: str, releases: list[BuildSpec], cases: dict[str, str]
) -> Iterator[UpgradeCandidate]:
    """`a` is the baseline build, and `cases` maps each case that runs on it to its workload."""
    later, case_counts = [release.label for release in releases], Counter(cases.values())
    analyses = history.get_analyses(series)
    running = [analysis for analysis in analyses if a in analysis.rounds]
    with_failures = [analysis for analysis in analyses if analysis.failures or analysis.intermittent_failures]
    changes, attempted = _collect_changes(running, a, later), _find_attempted_builds(analyses, a)
    comparable = running if a == current.label else []
    timed = {name: [item for item in comparable if item.series.metric.name == name] for name in SUMMARY_METRICS}
    for release, b in zip(releases, later, strict=True):
        regressions = [change for change in changes[b] if change.is_confirmed and change.signed_log_ratio > 0]
        yield UpgradeCandidate(
            release,
            history,
            len(cases),
            unmeasured_cases={case for case in cases if b not in attempted[case]},
            inconclusive_cases={change.analysis.series.case for change in changes[b] if change.is_inconclusive},
            regressed_series=[regression.analysis.series for regression in regressions],
            worst_regression=_find_worst_regression(regressions, a, b),
            breakages=_find_breakages(with_failures, regressions, a, b),
            fixed_breakages=_find_fixes(with_failures, current.label, b),
            typical_ratios={name: _compute_typical_ratio(timed[name], a, b) for name in SUMMARY_METRICS},
            cost=_compute_cost(changes[b], case_counts),
        )


def _add_output_changes(candidate: UpgradeCandidate, current: BuildSpec, changed_outputs: Sequence[Finding]) -> None:
    for finding in changed_outputs:
        lies_between = current < finding.after and not candidate.release < finding.after
        breakage = Breakage(finding.series, finding.reason, is_of_output=True)
        if finding.is_fix and lies_between and not finding.is_fixed_by(candidate.release):
            candidate.fixed_breakages.append(breakage)
        elif finding.affects_release(candidate.release) == finding.affects_release(current):
            continue
        elif not finding.wrong_release:
            candidate.output_differences.append(finding)
        else:
            (candidate.fixed_breakages if finding.affects_release(current) else candidate.breakages).append(breakage)


def _find_baseline(analyses: list[SeriesAnalysis], current: BuildSpec, releases: list[BuildSpec]) -> str:
    """Return the label of `current`, or if no case runs on it, of the next release on which one does."""
    for release in releases:
        if not release < current and any(release.label in analysis.rounds for analysis in analyses):
            return release.label
    return current.label


def compute_advice(
    history: History,
    current: BuildSpec,
    user_kind: str = "",
    other_histories: Sequence[History] = (),
    changed_outputs: Sequence[Finding] = (),
) -> Advice:
    """`other_histories` are from other machines, and are used only for releases that `history` lacks."""
    series = _select_series((analysis.series for analysis in history.analyses), user_kind)
    baseline = _find_baseline(history.get_analyses(series), current, history.releases)
    cases = {item.case: item.workload for item in series if baseline in history.get_analysis(item).rounds}
    series = [item for item in series if item.case in cases or current.label in history.get_analysis(item).failures]
    sources: dict[BuildSpec, History] = {}
    for source in (history, *sorted(other_histories, key=lambda other: current not in other.releases)):
        for release in source.releases:
            sources.setdefault(release, source)
    candidates: list[UpgradeCandidate] = []
    for source in set(sources.values()):
        later = [release for release in sources if current < release and sources[release] is source]
        candidates += _iterate_candidates(source, series, current, baseline, later, cases)
    case_count = len({item.case for item in series})
    for candidate in candidates:
        _add_output_changes(candidate, current, changed_outputs)
        candidate.cost -= FIX_GAIN * len(candidate.fixed_breakages) / max(case_count, 1)
    return Advice(current, history, sorted(candidates, key=lambda candidate: candidate.release))


def iterate_advice(
    history: History,
    user_kind: str = "",
    other_histories: Sequence[History] = (),
    changed_outputs: Sequence[Finding] = (),
) -> Iterator[Advice]:
    """Yield the advice for each release on which some case was attempted, oldest first."""
    analyses = [analysis for analysis in history.judged_analyses if user_kind in ("", analysis.series.user_kind)]
    for current in history.releases:
        if any(current.label in analysis.attempted_builds for analysis in analyses):
            yield compute_advice(history, current, user_kind, other_histories, changed_outputs)
