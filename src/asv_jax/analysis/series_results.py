"""The samples, estimate and failures of one series on each build of a timeline."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from asv_jax.analysis.estimates import Estimate, SeriesEstimates
from asv_jax.analysis.valid_samples import RoundKey, ValidSamples
from asv_jax.suites.series import Series

State = Literal["missing", "partial", "done", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class BuildResult:
    """The state and estimate of one series on one build."""

    state: State = "missing"
    estimate: Estimate | None = None
    reason: str = ""

    @property
    def value(self) -> float | None:
        return self.estimate.value if self.estimate else None

    @property
    def has_outcome(self) -> bool:
        return self.estimate is not None or self.state == "failed"


class SeriesResults:
    def __init__(self, series: Series, samples: ValidSamples, estimates: SeriesEstimates, builds: list[str]) -> None:
        """`builds` is the timeline, in order."""
        self.series, self.estimates, self.builds = series, estimates, builds
        self.build_indices = {build: index for index, build in enumerate(builds)}
        self.records, self.runs, self.scale = samples.records, samples.runs, samples.scale
        self.rounds = samples.merge_rounds()
        self.failures, self._skips, self.superseded_pairs = samples.failures, samples.skips, samples.superseded_pairs
        self.intermittent_failures = samples.intermittent_failures
        self.measured_builds = [build for build in builds if build in self.rounds]  # quick runs excluded
        self.worse_direction = -1 if series.metric.higher_is_better else 1

    def get_result(self, build: str) -> BuildResult:
        if build in self.failures:
            return BuildResult("failed", reason=self.get_failure_reason(build))
        if estimate := self.estimates.by_build.get(build):
            return BuildResult("done" if build in self.rounds and self.is_finished(build) else "partial", estimate)
        skip_reasons = (reason for builds, reason in reversed(self.records.skipped) if build in builds)
        reason = self._skips.get(build) or next(skip_reasons, "")
        return BuildResult("skipped", reason=reason) if reason else BuildResult()

    def get_value(self, build: str) -> float | None:
        estimate = self.estimates.by_build.get(build)
        return estimate.value if estimate else None

    def get_failure_reason(self, build: str) -> str:
        """Return an empty string if `build` does not fail."""
        error = self.failures[build][-1].error if build in self.failures else None
        return error.reason if error else ""

    @cached_property
    def builds_with_outcome(self) -> list[str]:
        """The builds with an estimate or a failure."""
        return [build for build in self.builds if build in self.estimates.by_build or build in self.failures]

    @cached_property
    def attempted_builds(self) -> list[str]:
        """`builds_with_outcome` without those that only a quick run has measured."""
        return [build for build in self.builds if build in self.rounds or build in self.failures]

    @cached_property
    def device(self) -> str:
        """The series' device. A plain asv benchmark declares none, so the last observed device is used."""
        devices = (device for samples in reversed(self.runs) for device in reversed(samples.observations.devices))
        return self.series.device or next(filter(None, devices), "cpu")

    def is_finished(self, *builds: str) -> bool:
        """Return whether one run sampled all `builds` until it needed no more rounds or used up its time budget."""
        return any(map(set(builds).issubset, self.records.finished))

    def get_paired_values(self, a: str, b: str, since: RoundKey = ("", 0)) -> list[tuple[float, float]]:
        others = self.rounds.get(b, {})
        return [(value, others[key]) for key, value in self.rounds.get(a, {}).items() if key in others and key >= since]

    def is_connected(self, build: str) -> bool:
        return any(other != build and self.get_paired_values(build, other) for other in self.measured_builds)

    def describe_intermittent_failure(self, a: str, b: str) -> str:
        """Return how `b` fails in some of its processes where `a` fails in none, or an empty string."""
        failures = self.intermittent_failures.get(b)
        if not failures or a in self.intermittent_failures or a in self.failures:
            return ""
        assert failures[-1].error
        process_count = len(failures) + len(self.rounds.get(b, {}))
        return f"{failures[-1].error.reason}, in {len(failures)} of {process_count} processes"

    def find_gap(self, a: str, b: str) -> str:
        """Return why `b` cannot pass against `a` although no regression is confirmed, or an empty string."""
        if b in self.failures:
            return "" if a in self.estimates.by_build else f"never runs: {self.get_failure_reason(b)}"
        if b in self.estimates.by_build:
            failure = self.describe_intermittent_failure(a, b)
            return failure and f"sometimes fails: {failure}"
        if (a not in self.estimates.by_build and a not in self.failures) or self.series.is_optional:
            return ""
        return ": ".join(filter(None, [f"not measured on {b}", self.get_result(b).reason]))

    @cached_property
    def has_gaps(self) -> bool:
        """Whether `find_gap` can return a reason for any pair of builds."""
        return bool(self.failures or self.intermittent_failures) or self.builds_with_outcome != self.builds

    @cached_property
    def failure_onsets(self) -> list[tuple[str, str]]:
        """The pairs of consecutive attempted builds of which the first succeeds and the second fails."""
        return [(a, b) for a, b in pairwise(self.attempted_builds) if a in self.rounds and b in self.failures]

    def count_paired_failures(self, a: str, b: str) -> int:
        """Return the number of rounds in which `b` failed while `a` succeeded."""
        return sum((failure.run.id, failure.round) in self.rounds.get(a, {}) for failure in self.failures.get(b, []))
