"""Locates a change of a metric or of the output on a timeline of variants."""

from dataclasses import dataclass
from typing import Literal, Protocol

from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.series_analysis import ChangePoint
from asv_jax.builds.spec import BuildSpec
from asv_jax.commands.explain import changed_output
from asv_jax.sampling.bisection import find_change_point, trim_unusable_builds
from asv_jax.sampling.output_check import OutputChecker
from asv_jax.sampling.run import COMPLETED_STATES, RunPlan

MAX_CHANGE_POINT_COUNT = 3
MIN_SHARE = 0.2  # of the change, on a log scale. A smaller share is not worth a search
FULL_SHARE = 0.75  # from this share on, the change counts as fully explained
INITIAL_ROUND_COUNT = 4


@dataclass(frozen=True)
class ChangeInterval:
    before: str
    after: str
    comparison: Comparison | None = None  # None for a changed output
    values: tuple[float | None, float | None] = (None, None)
    is_gradual: bool = False  # intermediate builds ran, and none of them causes the change by itself


@dataclass(frozen=True)
class ChangeLocation:
    share: Literal["all", "some", "none", "undecided", "nothing ran"]  # of the change, that the timeline shows
    intervals: tuple[ChangeInterval, ...] = ()
    overall: ChangeInterval | None = None  # the first build against the last that ran


class Locator(Protocol):
    def __call__(self, plan: RunPlan, *, invert: bool = False) -> ChangeLocation:
        """Locate the change. With `invert`, the timeline goes from the bad side to the good side."""


def _create_interval(plan: RunPlan, change_point: ChangePoint) -> ChangeInterval:
    analysis = plan.run.get_history().get_analysis(plan.series[0])
    before, after = change_point.before, change_point.after
    intermediate_builds = analysis.builds[analysis.build_indices[before] + 1 : analysis.build_indices[after]]
    values = analysis.get_value(before), analysis.get_value(after)
    is_gradual = any(build in analysis.rounds for build in intermediate_builds)
    return ChangeInterval(before, after, change_point.comparison, values, is_gradual)


def _find_change_points(
    plan: RunPlan, timeline: list[BuildSpec], overall_comparison: Comparison, invert: bool
) -> list[ChangePoint]:
    """Bisect `timeline`, and then the segments around each change point until most of the change is explained."""
    change_points: list[ChangePoint] = []
    segments = [timeline]
    while segments and len(change_points) < MAX_CHANGE_POINT_COUNT:
        segment = segments.pop()
        if len(segment) > 1 and (found := find_change_point(plan.run, segment, plan.series, invert=invert, scan=False)):
            change_points.append(found[1])
            explained_log_ratio = sum(change_point.comparison.signed_log_ratio for change_point in change_points)
            if abs(explained_log_ratio) >= FULL_SHARE * abs(overall_comparison.signed_log_ratio):
                break
            labels = [release.label for release in segment]
            segments += [segment[labels.index(found[1].after) :], segment[: labels.index(found[1].before) + 1]]
    return sorted(change_points, key=lambda change_point: -abs(change_point.comparison.signed_log_ratio))


def locate_metric_change(regression: Comparison, plan: RunPlan, *, invert: bool = False) -> ChangeLocation:
    run, (series,), is_newly_failing = plan.run, plan.series, regression.verdict == "newly_failing"

    def is_usable(release: BuildSpec) -> bool:
        if not run.can_start(release):
            return False
        run.measure_builds([release], [series], COMPLETED_STATES, until_decided=False)
        return is_newly_failing or release.label in run.get_history().get_analysis(series).rounds

    timeline = trim_unusable_builds(plan.releases, is_usable)
    if len(timeline) < 2:
        return ChangeLocation("nothing ran")
    first, last = timeline[0], timeline[-1]

    def compare_endpoints() -> ChangePoint:
        comparison = run.get_history().get_analysis(series).compare_builds(first.label, last.label)
        return ChangePoint(first.label, last.label, comparison)

    def is_at_most(share: float) -> bool:
        comparison = compare_endpoints().comparison
        log_ratio = -comparison.signed_log_ratio if invert else comparison.signed_log_ratio
        return log_ratio + comparison.ci_half_width < share * regression.signed_log_ratio

    run.measure_builds([first, last], [series], COMPLETED_STATES, until_decided=False, min_rounds=INITIAL_ROUND_COUNT)
    if is_newly_failing or not is_at_most(MIN_SHARE):
        run.measure_builds([first, last], [series], COMPLETED_STATES)
    overall, verdict = _create_interval(plan, compare_endpoints()), compare_endpoints().comparison.verdict
    expected_verdicts = ["better"] if invert else ["worse", "newly_failing"]
    if verdict not in expected_verdicts or (not is_newly_failing and is_at_most(MIN_SHARE)):
        is_absent = verdict != "unconfirmed" if is_newly_failing else verdict == "same" or is_at_most(1 / 2)
        return ChangeLocation("none" if is_absent else "undecided", overall=overall)
    change_points = _find_change_points(plan, timeline, compare_endpoints().comparison, invert)
    intervals = tuple(_create_interval(plan, change_point) for change_point in change_points)
    return ChangeLocation("some" if not is_newly_failing and is_at_most(FULL_SHARE) else "all", intervals, overall)


def locate_output_change(checker: OutputChecker, plan: RunPlan, *, invert: bool = False) -> ChangeLocation:
    timeline = trim_unusable_builds(plan.releases, lambda release: changed_output.has_output(plan, release))
    if len(timeline) < 2:
        return ChangeLocation("nothing ran")
    change = changed_output.find_output_change(RunPlan(plan.run, timeline, plan.series), checker)
    overall = ChangeInterval(timeline[0].label, timeline[-1].label)
    if not change:
        return ChangeLocation("none", overall=overall)
    return ChangeLocation("all", (ChangeInterval(change.before, change.after),), overall)
