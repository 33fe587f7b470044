"""Determines whether and where a regression was fixed."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from asv_jax.analysis.series_analysis import ChangePoint, SeriesAnalysis

ResolutionStatus = Literal["", "open", "fixed", "partly recovered", "masked"]
MAJOR_RECOVERY_FRACTION = 2 / 3  # `eased_in` is the first build with this fraction of the total recovery
MAX_FIXED_REMAINDER = 1 / 2  # as a fraction of the regression
MAX_NEGLIGIBLE_REMAINDER = 1 / 5  # a smaller fraction of the regression counts as 0 unless it is significant


@dataclass(frozen=True)
class Resolution:
    status: ResolutionStatus
    fixed_in: str | None = None
    eased_in: str | None = None  # where most of the regression was recovered, short of a fix
    is_connected: bool = True  # false if inferred from confirmed changes, since the builds were not measured together
    has_change_point: bool = True  # whether a confirmed improvement ends at `fixed_in`


def _estimate_disconnected_remainders(analysis: SeriesAnalysis, baseline: str) -> dict[str, float]:
    """Return the remaining regression against `baseline` for each measured build, without using shared rounds.

    A sum of confirmed changes accumulates their errors, and a difference of estimates includes machine speed. Neither
    can prove a remainder, so the smaller counts once the confirmed changes have recovered most of the regression.
    """
    estimates = analysis.estimates.by_build
    remainders, peak = {}, -inf
    for build in analysis.measured_builds:
        by_changes = analysis.sum_confirmed_changes(baseline, build)
        by_estimates = analysis.worse_direction * (estimates[build].log_value - estimates[baseline].log_value)
        peak = max(peak, by_changes)
        is_mostly_recovered = by_changes < (1 - MAJOR_RECOVERY_FRACTION) * peak
        remainders[build] = min(by_changes, by_estimates) if is_mostly_recovered else by_changes
    return remainders


def find_resolution(analysis: SeriesAnalysis, regression: ChangePoint) -> Resolution:
    baseline, regression_size = regression.before, regression.comparison.signed_log_ratio
    later = analysis.measured_builds[analysis.measured_builds.index(regression.after) + 1 :]
    improvements = [
        change.after
        for change in analysis.change_points
        if change.comparison.verdict == "better" and change.after in later
    ]
    verdicts = {build: analysis.get_verdict(baseline, build) for build in later}
    margins = {build: analysis.get_equivalence_margin(baseline, build) for build in later}
    is_connected = {build: verdict != "disconnected" for build, (verdict, _, _) in verdicts.items()}
    disconnected = {} if all(is_connected.values()) else _estimate_disconnected_remainders(analysis, baseline)
    remainders = {build: verdicts[build][1] if is_connected[build] else disconnected[build] for build in later}

    def find_major_recovery(recovered: float, until: str | None = None) -> str | None:
        earlier = improvements[: improvements.index(until)] if until in improvements else improvements
        required = MAJOR_RECOVERY_FRACTION * recovered
        return next((build for build in earlier if regression_size - remainders[build] >= required), None)

    def is_recovered(build: str) -> bool:
        verdict, _, half_width = verdicts[build]
        negligible_remainder = min(half_width, regression_size * MAX_NEGLIGIBLE_REMAINDER, 3 * margins[build])
        is_negligible = verdict != "worse" and remainders[build] < negligible_remainder
        # A regression just above the margin is not fixed by falling just below it.
        return is_negligible or remainders[build] < min(margins[build], regression_size * MAX_FIXED_REMAINDER)

    def is_recovery_confirmed(build: str) -> bool:
        """The verdict need not be "same": an upper confidence bound below the margin is enough."""
        _, log_ratio, half_width = verdicts[build]
        return log_ratio + half_width < margins[build]

    for build in filter(is_recovered, improvements):
        return Resolution("fixed", build, find_major_recovery(regression_size, build), is_connected[build])
    # Without a change point, a fix must persist, and the recovery must be confirmed on some build.
    for index, build in enumerate(later):
        rest = later[index:]
        if all(map(is_recovered, rest)) and any(map(is_recovery_confirmed, rest)):
            return Resolution("fixed", build, has_change_point=False)
    if not improvements:
        return Resolution("open")
    recovered, equivalence_margin = min(regression_size - remainders[later[-1]], regression_size), margins[later[-1]]
    # Drift may recover more than any change point. Then the improvement with the smallest remainder is used.
    best_improvement = min(improvements, key=remainders.__getitem__)
    eased_in = find_major_recovery(recovered) or (
        best_improvement if regression_size - remainders[best_improvement] >= equivalence_margin else None
    )
    if eased_in and recovered >= equivalence_margin:
        return Resolution("partly recovered", eased_in=eased_in, is_connected=is_connected[later[-1]])
    return Resolution("open")
