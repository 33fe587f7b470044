"""Finds the first build of a timeline with a change, measuring as few builds as it can."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

from asv_jax.analysis import attribution
from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.series_analysis import ChangePoint
from asv_jax.builds.spec import BuildSpec
from asv_jax.sampling.policy import BISECTION_ROUND_COUNTS
from asv_jax.sampling.run import COMPLETED_STATES, Run
from asv_jax.suites.series import Series

MAX_ATTEMPTS_BETWEEN_BROKEN = 6  # attempts between two broken builds, where the others are probably broken too


def _find_first_usable(releases: list[BuildSpec], is_usable: Callable[[BuildSpec], bool]) -> int:
    """Return the index of the first usable release, or `len(releases)`.

    Each attempt installs a build, so this is an exponential search.
    """
    unusable, stride, last = -1, 1, len(releases) - 1
    while unusable < last:
        index = min(unusable + stride, last)
        if is_usable(releases[index]):
            return bisect_left(releases, True, unusable + 1, index, key=is_usable)
        unusable, stride = index, 2 * stride
    # The exponential search can miss a short range of usable releases.
    return next((index for index, release in enumerate(releases) if is_usable(release)), len(releases))


def trim_unusable_builds(releases: list[BuildSpec], is_usable: Callable[[BuildSpec], bool]) -> list[BuildSpec]:
    """Remove the unusable builds at both ends, such as a library's releases that are too old for JAX."""
    from_first = releases[_find_first_usable(releases, is_usable) :]
    unusable_at_end = _find_first_usable(from_first[::-1], is_usable)
    return from_first[: len(from_first) - unusable_at_end]


def find_change_point(
    run: Run, releases: list[BuildSpec], series: list[Series], *, invert: bool = False, scan: bool = True
) -> tuple[Series, ChangePoint] | None:
    """Return the confirmed change point that contributes most to the change between the first and last release.

    If those two agree, a temporary regression may lie between them, so with `scan` every release is measured.
    """
    verdicts = {"better"} if invert else {"worse", "newly_failing"}
    releases = trim_unusable_builds(releases, run.can_start)
    if len(releases) < 2:
        return None
    first, last = releases[0], releases[-1]
    run.measure_builds([first, last], series, COMPLETED_STATES)
    history = run.get_history()
    changes = {one: history.get_analysis(one).compare_builds(first.label, last.label) for one in series}
    change_points = {
        one: ChangePoint(first.label, last.label, change) for one, change in changes.items() if one.metric.is_judged
    }
    changed = [one for one, change_point in change_points.items() if change_point.comparison.verdict in verdicts]
    changed = [one for one in changed if not attribution.is_explained_by_call_count(history, one, change_points[one])]
    if changed:
        series = [max(changed, key=lambda one: attribution.compute_importance(history, one, change_points[one]))]
        boundary = narrow_range(
            releases, lambda release: _is_past_halfway(run, series[0], changes[series[0]], releases, release)
        )
        run.measure_builds(list(boundary), series, COMPLETED_STATES)
    elif scan:
        run.measure_builds(releases, series, COMPLETED_STATES)
    else:
        return None
    history = run.get_history(series, releases)
    found = [
        (analysis.series, change_point)
        for analysis in history.judged_analyses
        for change_point in (*analysis.failure_change_points, *analysis.change_points)
        if change_point.comparison.verdict in verdicts
    ]
    return max(found, key=lambda one: attribution.compute_importance(history, *one), default=None)


def _is_past_halfway(
    run: Run, series: Series, total_change: Comparison, releases: list[BuildSpec], release: BuildSpec
) -> bool | None:
    """Return whether `release` shows more than half of `total_change`, or None if it cannot be classified."""
    first, last = releases[0], releases[-1]
    for rounds in BISECTION_ROUND_COUNTS:
        run.measure_builds([first, release], [series], COMPLETED_STATES, until_decided=False, min_rounds=rounds)
        analysis = run.get_history().get_analysis(series)
        result = analysis.get_result(release.label)
        if result.state == "failed":
            # A commit can fail for an unrelated reason, which shows in a different exception type.
            is_same_error = result.reason.partition(":")[0] == analysis.get_result(last.label).reason.partition(":")[0]
            return (
                True if total_change.verdict == "newly_failing" and (is_same_error or not release.is_variant) else None
            )
        if release.label not in analysis.rounds:
            return None
        if total_change.verdict == "newly_failing":
            return False
        partial_change = analysis.compare_builds(first.label, release.label)
        if abs(partial_change.signed_log_ratio - total_change.signed_log_ratio / 2) > partial_change.ci_half_width:
            break
    return partial_change.signed_log_ratio / total_change.signed_log_ratio > 0.5


def narrow_range(releases: list[BuildSpec], is_bad: Callable[[BuildSpec], bool | None]) -> tuple[BuildSpec, BuildSpec]:
    """Return the last good build and the first bad one. `is_bad` returns None for a broken build, which is skipped.

    Broken builds split the untested ones into gaps. Gaps next to the good or bad end are bisected first. Gaps between
    two broken builds are probably broken too, so they get at most MAX_ATTEMPTS_BETWEEN_BROKEN attempts.
    """
    good, bad, tries_among_broken = 0, len(releases) - 1, 0
    broken: set[int] = set()
    while True:
        known = sorted({good, bad, *(index for index in broken if good < index < bad)})
        gaps = [(a, b) for a, b in pairwise(known) if b - a > 1]
        at_edges = [(a, b) for a, b in gaps if a == good or b == bad]
        if not gaps or (not at_edges and tries_among_broken == MAX_ATTEMPTS_BETWEEN_BROKEN):
            return releases[good], releases[bad]
        tries_among_broken += not at_edges
        a, b = max(at_edges or gaps, key=lambda gap: gap[1] - gap[0])
        middle = (a + b + 1) // 2
        is_middle_bad = is_bad(releases[middle])
        if is_middle_bad is None:
            broken.add(middle)
        else:
            good, bad = (good, middle) if is_middle_bad else (middle, bad)
