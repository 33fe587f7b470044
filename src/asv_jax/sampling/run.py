"""A run: measures releases of one environment into a store, case by case. Every command measures through it."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from asv_jax.analysis import comparisons
from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.base import BuildUnavailableError, BuildUnsupportedError, Environment
from asv_jax.builds.build import Build
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import compute_timeline_key, get_baseline_labels
from asv_jax.sampling import costs, policy
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.sampling.progress import Progress
from asv_jax.sampling.run_reporter import RunReporter
from asv_jax.sampling.sample_source import BuildSampleSource
from asv_jax.sampling.sampler import Sampler
from asv_jax.sampling.scheduler import Scheduler, group_series
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series

COMPLETED_STATES = frozenset({"done", "failed"})


def _get_gpu_sort_key(group: list[Series]) -> tuple[bool, float]:
    """GPU time is scarce and may be cut short, so GPU cases go first, and headline cases first among those."""
    ranks = [one.case_metadata.get("headline", inf) for one in group if one.device == "gpu"]
    return not ranks, min(ranks, default=inf)


class Run:
    def __init__(
        self,
        sampler: Sampler,
        store: ResultStore,
        environment: Environment,
        machine: str | None = None,
        thresholds: Thresholds | None = None,
        timeline: Sequence[BuildSpec] = (),
    ) -> None:
        """A `timeline` of variants gets a separate result set. Releases are added to the history."""
        self.sampler, self.store, self.environment = sampler, store, environment
        self.thresholds = thresholds or Thresholds()
        description = sampler.hardware.describe_machine(machine)
        store.register_machine(description)
        timeline_key = compute_timeline_key(timeline)
        self.writer = store.start_run(description["machine"], environment, sampler.settings.quick, timeline_key)
        self.result_set = self.writer.result_set
        self._source = BuildSampleSource(sampler, self.writer)
        self._scheduler = Scheduler(self._source, self.writer, store.suite, self.thresholds, family=1)
        self._releases = self.result_set.releases | {release.label: release for release in timeline if timeline_key}
        self._source.add_builds({release: self.get_build(release) for release in self._releases.values()})
        self.has_errors = False  # whether a case failed or could not be measured
        self._reference_builds: set[str] = set()  # recorded builds that shared rounds with new ones
        self._reporter = RunReporter(self._scheduler, self._releases)

    @property
    def unavailable_builds(self) -> dict[BuildSpec, BuildUnavailableError]:
        return {self._releases[build]: error for build, error in self._source.unavailable.items()}

    def get_build(self, release: BuildSpec) -> Build:
        return Build.from_spec(self.environment, self._releases.get(release.label, release))

    def _add_releases(self, releases: list[BuildSpec]) -> None:
        new_releases = {release.label: release for release in releases if release.label not in self._releases}
        self._releases |= new_releases
        self._source.add_builds({release: self.get_build(release) for release in new_releases.values()})

    def _update_has_errors(self) -> None:
        """An unsupported build is only skipped. Any other unavailable build is an error."""
        self.has_errors |= any(
            not isinstance(error, BuildUnsupportedError) for error in self.unavailable_builds.values()
        )
        self.has_errors |= self.sampler.devices.has_failed

    def can_start(self, release: BuildSpec) -> bool:
        """A release with results is assumed to start, so that bisection installs only what it measures."""
        self._add_releases([release])
        if release.label not in (*self.result_set.releases, *self._scheduler.unavailable_builds):
            self._scheduler.unavailable_builds |= self._source.prepare_builds([release.label])
            self._update_has_errors()
        return release.label not in self._scheduler.unavailable_builds

    def get_history(self, series: list[Series] | None = None, releases: list[BuildSpec] | None = None) -> History:
        return History(self.store.suite, self.result_set, self.thresholds, series, releases)

    def get_own_history(self, series: list[Series]) -> History:
        """Return the history of this run's observations only."""
        return History(self.store.suite, self.result_set.filter_by_run(self.writer.run), self.thresholds, series)

    def measure_builds(
        self,
        releases: list[BuildSpec],
        series: list[Series],
        skip: frozenset[str] = frozenset(),
        *,
        include_references: bool = False,
        until_decided: bool = True,
        min_rounds: int = 0,
    ) -> None:
        """Measure `series` on `releases`, except for stored results whose state is in `skip`.

        With `include_references`, recorded releases share rounds with new ones. Without `until_decided`, sampling stops
        after `min_rounds` for each timing.
        """
        self._add_releases(releases)
        min_rounds = max(min_rounds, int(self.sampler.settings.attributes.get("rounds", 0)))
        configure_plan = partial(
            replace,
            until_decided=until_decided,
            min_rounds=min_rounds,
            effort=self.sampler.settings.effort,
            baseline_labels=get_baseline_labels(releases),
        )
        timeline = sorted(self._releases, key=self._releases.__getitem__)
        requested = [release.label for release in sorted(releases)]
        judged_count = sum(
            one.metric.is_judged and not self.sampler.get_skip_reason(one) for one in self.store.suite.series.values()
        )
        self._scheduler.family = comparisons.compute_family_size(judged_count, len(requested))

        groups = group_series([one for one in series if not self.sampler.get_skip_reason(one)], self.store.suite)
        if self.sampler.hardware.gpu:
            groups.sort(key=_get_gpu_sort_key)
        progress = Progress(
            "Measuring", [len(requested) * seconds for seconds in costs.estimate_seconds_per_build(self.store, groups)]
        )
        start_time, has_sampled = time.monotonic(), False
        for group in groups:
            first_round = self.writer.next_round
            if self.sampler.settings.quick:
                self._scheduler.sample_once(group, requested, progress.show)
            else:
                for plan in self._create_plans(group, requested, timeline, skip, include_references):
                    self._scheduler.sample_until_decided(group, configure_plan(plan), timeline, progress.show)
            has_sampled |= self.writer.next_round > first_round
            progress.advance(was_idle=self.writer.next_round == first_round)
            self.has_errors |= self._reporter.log_failures(group, timeline)
        self._update_has_errors()
        skip_counts = self._record_skipped(series, [build for build in requested if build in self.result_set.releases])
        if until_decided and (has_sampled or not skip):
            self._reporter.log_summary(groups, requested, skip_counts, time.monotonic() - start_time)
            self._reporter.log_reference_builds(self._reference_builds & self._source.started)

    def _create_plans(
        self,
        group: list[Series],
        requested: list[str],
        timeline: list[str],
        skip: frozenset[str],
        include_references: bool,
    ) -> list[SamplingPlan]:
        analyses = list(self._scheduler.get_analyses(group, timeline).values())
        plan = SamplingPlan(requested)
        if include_references:
            plan = policy.plan_with_history(analyses, requested, timeline, self._is_available)
            self._reference_builds |= {*plan.builds, *(distant for distant, _ in plan.reference_pairs)}.difference(
                requested
            )
        if not skip:
            return [plan]
        return policy.plan_resumed_run(plan, analyses, requested, timeline, partial(self._needs_repeat, skip=skip))

    def _is_available(self, build: str) -> bool:
        is_unavailable = build in self._scheduler.unavailable_builds
        return not is_unavailable and self.environment.supports_release(self._releases[build])

    def _needs_repeat(self, analysis: SeriesAnalysis, build: str, skip: frozenset[str]) -> bool:
        """A skipped case is repeated once its skip reason no longer applies."""
        result = analysis.get_result(build)
        was_skipped = any(build in builds and reason == result.reason for builds, reason in analysis.records.skipped)
        if result.state == "skipped" and was_skipped and build not in self._scheduler.unavailable_builds:
            with suppress(BuildUnavailableError):
                return not self.sampler.get_skip_reason(analysis.series, self._source.builds[build])
        return result.state in COMPLETED_STATES - skip

    def _record_skipped(self, series: list[Series], builds: list[str]) -> Counter[str]:
        """Record why cases were not attempted, and return the case count for each reason."""
        by_reason: dict[str, list[Series]] = {}
        for one in series:
            if reason := self.sampler.get_skip_reason(one):
                by_reason.setdefault(reason, []).append(one)
        for reason, skipped in by_reason.items():
            unrecorded = [
                one for one in skipped if not self.result_set.get_records(one).list_builds().issuperset(builds)
            ]
            if unrecorded:
                self.writer.mark_skipped(unrecorded, builds, reason)
        return Counter({reason: len({one.case for one in skipped}) for reason, skipped in by_reason.items()})


@dataclass
class RunPlan:
    """A run, and what it is to measure."""

    run: Run
    releases: list[BuildSpec]
    series: list[Series]
