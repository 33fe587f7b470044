"""The verdict between any two builds of one series. `a` is the baseline build, and `b` the candidate."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from math import copysign, inf, log

from asv_jax.analysis.comparisons import (
    INSTALLATION_BIAS,
    LARGE_RATIO,
    MAX_FAMILY_SIZE,
    MIN_FAILED_ROUNDS,
    Comparison,
    Verdict,
)
from asv_jax.analysis.estimates import SeriesEstimates
from asv_jax.analysis.series_results import SeriesResults
from asv_jax.analysis.valid_samples import ValidSamples
from asv_jax.stats import significance
from asv_jax.stats.student import compute_t_quantile
from asv_jax.storage.records import CandidateChange
from asv_jax.suites.series import Series

INDIRECT_ALPHA = significance.FAMILYWISE_ALPHA / MAX_FAMILY_SIZE  # for builds that were not tested against each other
LARGE_LOG_RATIO = log(LARGE_RATIO)
PairVerdict = tuple[Verdict, float, float]  # with the signed log ratio and its CI half-width


class SeriesComparisons(SeriesResults):
    def __init__(
        self, series: Series, samples: ValidSamples, estimates: SeriesEstimates, builds: list[str], min_ratio: float
    ) -> None:
        super().__init__(series, samples, estimates, builds)
        self.min_ratio = min_ratio
        self._adjacent_pairs = set(pairwise(self.measured_builds))
        self._verdict_cache: defaultdict[str, dict[str, PairVerdict]] = defaultdict(dict)
        self._candidate_changes: dict[tuple[str, str], list[CandidateChange]] = {}
        for candidate in self.records.candidate_changes:
            self._candidate_changes.setdefault((candidate.before, candidate.after), []).append(candidate)

    @cached_property
    def _margins(self) -> dict[str, float]:
        estimates = self.estimates.by_build.items()
        return {build: self.scale.compute_margin(estimate.log_value, self.min_ratio) for build, estimate in estimates}

    def get_equivalence_margin(self, a: str, b: str) -> float:
        """Return the smallest change that counts, on the series' scale."""
        return max(self._margins[a], self._margins[b])

    @cached_property
    def _t_quantile(self) -> float:
        """The half-width of a 95% confidence interval, in standard errors."""
        return compute_t_quantile(self.estimates.degrees_of_freedom, 0.05)

    @cached_property
    def is_flat(self) -> bool:
        """Whether all pairs of measured builds are equivalent, as in most memory and error series.

        Callers that iterate over all pairs of builds can then skip this series.
        """
        maximum = self.estimates.get_max_difference()
        if maximum is None or self._confirmed_changes:
            return False
        return maximum[0] + self._t_quantile * maximum[1] < min(self._margins.values())

    def _is_confirmed(self, a: str, b: str, candidates: list[CandidateChange]) -> bool:
        difference = self.estimates.get_difference(a, b) if a in self.rounds and b in self.rounds else None
        if difference is None:
            return False
        direction, size, error = int(copysign(1, difference[0])), abs(difference[0]), difference[1]
        candidates = [candidate for candidate in candidates if candidate.direction == direction]
        # A change that is stored as confirmed had its ratio estimated in another way, perhaps a little higher.
        is_near = size >= self.get_equivalence_margin(a, b) - log(self.series.metric.min_ratio) / 2
        if is_near and any(candidate.confirmed for candidate in candidates) and self.get_paired_values(a, b):
            return True
        if size < max(self.get_equivalence_margin(a, b), self._t_quantile * error):
            return False
        low, high = (a, b)[::direction]
        keys, pairs = [key for key in self.rounds[low] if key in self.rounds[high]], self.get_paired_values(low, high)
        # Each run adds a candidate change, so tests that two of them would share run once.
        start_indices: defaultdict[int, set[int]] = defaultdict(set)  # by family size
        for candidate in candidates:
            if not candidate.confirmed:
                first_new_index = bisect_left(keys, (candidate.run.id, candidate.round))
                start_indices[candidate.family_size].add(
                    max(first_new_index, len(pairs) - significance.INTERIM_SAMPLE_SIZES[-1])
                )
        return any(
            any(significance.is_shift_replicated(pairs[start:], INSTALLATION_BIAS) for start in indices)
            and significance.is_shift_significant(pairs, family_size, INSTALLATION_BIAS)
            for family_size, indices in start_indices.items()
        )

    @cached_property
    def _confirmed_changes(self) -> dict[tuple[str, str], float]:
        """The log difference of each candidate change that a direct test confirmed."""
        return {
            (a, b): self.estimates.by_build[b].log_value - self.estimates.by_build[a].log_value
            for (a, b), candidates in self._candidate_changes.items()
            if a in self.build_indices and b in self.build_indices and self._is_confirmed(a, b, candidates)
        }

    @cached_property
    def _disjoint_changes(self) -> list[tuple[str, str]]:
        """Confirmed changes that do not overlap: those between adjacent builds, then the largest of the others."""
        selected: list[tuple[str, str]] = []
        for a, b in sorted(
            self._confirmed_changes,
            key=lambda pair: (pair not in self._adjacent_pairs, -abs(self._confirmed_changes[pair])),
        ):
            if not any(
                self.build_indices[x] < self.build_indices[b] and self.build_indices[a] < self.build_indices[y]
                for x, y in selected
            ):
                selected.append((a, b))
        return sorted(selected, key=lambda pair: self.build_indices[pair[0]])

    @cached_property
    def _cumulative_changes(self) -> dict[str, float]:
        """For each measured build, the sum of the confirmed changes up to it."""
        change_by_end = {b: self._confirmed_changes[a, b] for a, b in self._disjoint_changes}
        start_by_build = {
            build: a
            for a, b in self._disjoint_changes
            for build in self.builds[self.build_indices[a] + 1 : self.build_indices[b]]
        }
        total, cumulative = 0.0, {}
        for build in self.measured_builds:
            total += change_by_end.get(build, 0.0)
            partial = self.estimates.get_difference(start_by_build[build], build) if build in start_by_build else None
            cumulative[build] = total + (partial[0] if partial else 0.0)
        return cumulative

    def sum_confirmed_changes(self, a: str, b: str) -> float:
        """Return the signed sum from `a` to `b`. They need not be connected, so it is never shown as a ratio."""
        return self.worse_direction * (self._cumulative_changes[b] - self._cumulative_changes[a])

    def get_verdict(self, a: str, b: str) -> PairVerdict:
        """Return the cached verdict. Both builds must have estimates, and `a` must precede `b`."""
        cache = self._verdict_cache[a]
        if b not in cache:
            cache[b] = self._compute_verdict(a, b)
        return cache[b]

    def _compute_verdict(self, a: str, b: str) -> PairVerdict:
        difference = self.estimates.get_difference(a, b)
        if a not in self.rounds or b not in self.rounds:
            return (
                ("unconfirmed", self.worse_direction * difference[0], inf) if difference else ("disconnected", 0.0, inf)
            )
        if difference is None:
            return "disconnected", 0.0, inf
        log_ratio, error = self.worse_direction * difference[0], difference[1]
        equivalence_margin, half_width = self.get_equivalence_margin(a, b), self._t_quantile * error
        change_verdict: Verdict = "worse" if log_ratio > 0 else "better"
        if (a, b) in self._candidate_changes and (a, b) in self._confirmed_changes:  # the first check skips most tests
            return change_verdict, log_ratio, half_width
        if abs(log_ratio) + half_width < equivalence_margin:
            return "same", log_ratio, half_width
        # Distant builds need no test of their own where confirmed changes between them account for the difference.
        is_significant = (
            abs(log_ratio) >= equivalence_margin
            and abs(log_ratio) >= compute_t_quantile(self.estimates.degrees_of_freedom, INDIRECT_ALPHA) * error
        )
        if (
            is_significant
            and (a, b) not in self._adjacent_pairs
            and copysign(1, log_ratio) * self.sum_confirmed_changes(a, b) >= max(equivalence_margin, abs(log_ratio) / 4)
        ):
            return change_verdict, log_ratio, half_width
        is_noisy = abs(log_ratio) < half_width + equivalence_margin and self.is_finished(a, b)
        return "noisy" if is_noisy else "unconfirmed", log_ratio, half_width

    def is_failure_confirmed(self, a: str, b: str) -> bool:
        failure_count = self.count_paired_failures(a, b)
        return failure_count >= MIN_FAILED_ROUNDS or (
            failure_count > 0 and any(change.confirmed for change in self._candidate_changes.get((a, b), []))
        )

    def _compute_failure_verdict(self, a: str, b: str) -> Verdict:
        if a in self.failures:
            return "failing" if b in self.failures else "newly_passing" if b in self.estimates.by_build else "unknown"
        if b not in self.failures or a not in self.estimates.by_build:
            return "unknown"
        onsets = [pair for pair in self.failure_onsets if self.build_indices[pair[1]] <= self.build_indices[b]]
        is_confirmed = any(self.is_failure_confirmed(*pair) for pair in [(a, b), *onsets[-1:]])
        return "newly_failing" if is_confirmed else "unconfirmed"

    def compare_builds(self, a: str, b: str) -> Comparison:
        if a not in self.build_indices or b not in self.build_indices:
            return Comparison("unknown")
        if self.build_indices[b] < self.build_indices[a]:
            return self.compare_builds(b, a).reverse_direction()
        if a not in self.estimates.by_build or b not in self.estimates.by_build:
            return Comparison(self._compute_failure_verdict(a, b))
        verdict, log_ratio, half_width = self.get_verdict(a, b)
        old, new = self.estimates.by_build[a].value, self.estimates.by_build[b].value
        pair_count = len(self.get_paired_values(a, b))
        if verdict == "disconnected" or min(old, new) <= 0:
            return Comparison(verdict, signed_log_ratio=log_ratio, ci_half_width=half_width, pair_count=pair_count)
        if half_width == inf:
            return Comparison(verdict, new / old, signed_log_ratio=log_ratio, pair_count=pair_count)
        if min(len(self.rounds[a]), len(self.rounds[b])) == 1:  # one sample has no confidence interval
            return Comparison(
                verdict, new / old, signed_log_ratio=log_ratio, ci_half_width=half_width, pair_count=pair_count
            )
        low, high = (self.scale.to_value(self.scale.to_log_value(new) + side * half_width) / old for side in (-1, 1))
        return Comparison(verdict, new / old, low, high, log_ratio, half_width, pair_count)

    def compute_ratio(self, a: str, b: str) -> float | None:
        """Return the ratio of `b` to `a`: None if it is undefined, and 1 if they are the same within noise."""
        verdict, log_ratio, half_width = self.get_verdict(a, b)
        old, new = self.estimates.by_build[a].value, self.estimates.by_build[b].value
        if verdict == "disconnected" or min(old, new) <= 0:
            return None
        return 1.0 if verdict == "same" and abs(log_ratio) <= half_width else new / old

    def may_contain_large_regression(self, a: str, b: str, log_ratio: float, half_width: float) -> bool:
        """Return whether the upper confidence bound reaches both `LARGE_RATIO` and the equivalence margin."""
        if a not in self._margins or b not in self._margins:
            return True
        return log_ratio + half_width >= max(LARGE_LOG_RATIO, self.get_equivalence_margin(a, b))
