"""The change points of one series along a timeline of builds."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise

from asv_jax.analysis.comparisons import Comparison, Thresholds
from asv_jax.analysis.estimates import compute_estimates
from asv_jax.analysis.series_comparisons import SeriesComparisons
from asv_jax.analysis.valid_samples import filter_observations
from asv_jax.storage.records import SeriesRecords
from asv_jax.suites.series import Series

DOMINANT_STEP_FRACTION = 2 / 3  # a change is not gradual if one adjacent pair accounts for this fraction of it


@dataclass(frozen=True)
class ChangePoint:
    before: str
    after: str
    comparison: Comparison
    is_gradual: bool = False


class SeriesAnalysis(SeriesComparisons):
    """Adds the change-point search to the per-build results and the pairwise comparisons."""

    @property
    def failure_change_points(self) -> list[ChangePoint]:
        confirmed = (pair for pair in self.failure_onsets if self.is_failure_confirmed(*pair))
        return [ChangePoint(a, b, Comparison("newly_failing")) for a, b in confirmed]

    def _is_gradual(self, a: str, b: str) -> bool:
        builds = self.measured_builds[self.measured_builds.index(a) : self.measured_builds.index(b) + 1]
        total = self.estimates.by_build[b].log_value - self.estimates.by_build[a].log_value
        steps = (self.estimates.get_difference(*pair) for pair in pairwise(builds))
        return len(builds) > 2 and not any(step and step[0] / total >= DOMINANT_STEP_FRACTION for step in steps)

    @cached_property
    def change_points(self) -> list[ChangePoint]:
        return [ChangePoint(a, b, self.compare_builds(a, b), self._is_gradual(a, b)) for a, b in self._disjoint_changes]

    def split_segments(self, builds: list[str]) -> list[list[str]]:
        """Split the measured ones of `builds` where adjacent builds are disconnected or differ by the margin."""
        differences = ((a, b, self.estimates.get_difference(a, b)) for a, b in pairwise(self.measured_builds))
        boundaries = [
            self.build_indices[b]
            for a, b, difference in differences
            if difference is None or abs(difference[0]) >= self.get_equivalence_margin(a, b)
        ]
        segments: dict[int, list[str]] = {}
        for build in filter(self.rounds.__contains__, builds):
            segments.setdefault(bisect(boundaries, self.build_indices[build]), []).append(build)
        return list(segments.values())

    def find_gradual_candidates(self, builds: list[str]) -> list[tuple[str, str]]:
        """Return, per segment, the largest increase and the largest decrease that no confirmed change explains."""
        if self.is_flat:
            return []
        candidates = []
        for segment in self.split_segments(builds):
            residuals = [
                self.estimates.by_build[build].log_value - self._cumulative_changes[build] for build in segment
            ]
            if max(residuals) - min(residuals) < min(map(self._margins.__getitem__, segment)):
                continue
            largest: dict[bool, tuple[float, str, str]] = {}
            for (i, a), (j, b) in combinations(enumerate(segment), 2):
                unexplained, equivalence_margin = abs(residuals[j] - residuals[i]), self.get_equivalence_margin(a, b)
                if j > i + 1 and unexplained >= equivalence_margin:
                    verdict, log_ratio, half_width = self.get_verdict(a, b)
                    lower_bound = min(unexplained, abs(log_ratio)) - half_width
                    if verdict in ("noisy", "unconfirmed") and lower_bound > equivalence_margin / 2:
                        is_worse = log_ratio > 0
                        largest[is_worse] = max(largest.get(is_worse, (0.0, a, b)), (unexplained - half_width, a, b))
            candidates += [(a, b) for _, a, b in largest.values()]
        return candidates

    def find_inconclusive_comparisons(self) -> list[ChangePoint]:
        """Return inconclusive adjacent pairs, gradual changes and failures. Consecutive disconnected pairs merge."""
        attempted = [build for build in self.builds if build in self.estimates.by_build]
        pairs: list[tuple[str, str]] = []
        was_disconnected = False
        for a, b in pairwise(attempted):
            verdict = self.get_verdict(a, b)[0]
            if verdict == "disconnected" and was_disconnected and not self.estimates.are_connected(pairs[-1][0], b):
                pairs[-1] = pairs[-1][0], b
            elif verdict in ("noisy", "unconfirmed", "disconnected"):
                pairs.append((a, b))
            was_disconnected = verdict == "disconnected"
        pairs += [pair for pair in self.find_gradual_candidates(self.measured_builds) if self._is_gradual(*pair)]
        pairs += [pair for pair in self.failure_onsets if not self.is_failure_confirmed(*pair)]
        return [ChangePoint(a, b, self.compare_builds(a, b)) for a, b in pairs]


def analyse_series(
    records_by_series: dict[Series, SeriesRecords], builds: list[str], thresholds: Thresholds
) -> dict[Series, SeriesAnalysis]:
    all_samples = [filter_observations(records, builds, series.metric) for series, records in records_by_series.items()]
    all_estimates = compute_estimates(all_samples)
    return {
        series: SeriesAnalysis(series, samples, estimates, builds, thresholds.get_min_ratio(series))
        for series, samples, estimates in zip(records_by_series, all_samples, all_estimates, strict=True)
    }
