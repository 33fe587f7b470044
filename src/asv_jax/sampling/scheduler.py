"""Executes the rounds that `policy` requests for one group of cases."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log
from typing import Protocol

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.series_analysis import SeriesAnalysis, analyse_series
from asv_jax.sampling import policy
from asv_jax.sampling.blocks import Block, pack_requests
from asv_jax.sampling.policy import ErrorBudget, Priority, RoundRequest, SamplingPlan
from asv_jax.storage.run_file import RunWriter, Sample
from asv_jax.suites.series import Series, Suite

# Forks of one server share the addresses of its code, which can favour one side by a few percent.
RESTART_INTERVAL_ROUNDS = 8
RESTART_MAX_LOG_RATIO = log(1.25)


class SampleSource(Protocol):
    """Provides samples. Tests substitute a simulated machine."""

    @property
    def capacity(self) -> int:
        """The maximum number of builds that can be ready at once."""

    def prepare_builds(self, builds: list[str]) -> set[str]:
        """Start the workers of `builds`, and return the builds that cannot start."""

    def restart_build(self, build: str) -> None: ...
    def get_max_live_count(self, series: list[Series]) -> float:
        """Return how many processes of `series` may be alive at once."""

    def count_parallel_setups(self, series: list[Series]) -> int:
        """Return how many processes of `series` can set up at once, even on one build."""

    def take_samples(self, processes: list[tuple[str, list[Series]]], cached: bool, precision: float) -> list[Sample]:
        """Interleave a process for each build and its series, until each has the standard error `precision`."""


def group_series(series: list[Series], suite: Suite) -> list[list[Series]]:
    """Group the series that share a process or a cliff comparison. The groups of one module are consecutive."""
    selected = set(series)
    members = {one.process_key: {one.process_key} for one in series}
    for one in series:
        for reference_case in selected.intersection(suite.get_reference_cases(one)):
            joined = members[one.process_key] | members[reference_case.process_key]
            members.update(dict.fromkeys(joined, joined))
    groups: dict[str, list[Series]] = {}
    for one in sorted(series, key=lambda one: (one.benchmark_metadata["module"], one.workload, one.index)):
        groups.setdefault(min(members[one.process_key]), []).append(one)
    return list(groups.values())


def _add_precisions(analysis: SeriesAnalysis, requests: Iterator[RoundRequest]) -> Iterator[RoundRequest]:
    return (replace(request, precision=policy.get_precision(analysis, request.builds)) for request in requests)


class Scheduler:
    def __init__(
        self,
        source: SampleSource,
        writer: RunWriter,
        suite: Suite,
        thresholds: Thresholds,
        family: int,
        rng: random.Random | None = None,
    ) -> None:
        self.source, self.writer, self.suite, self.thresholds = source, writer, suite, thresholds
        self.family, self.rng = family, rng or random.Random()
        self.unavailable_builds: set[str] = set()  # builds that cannot start
        self.error_budget = ErrorBudget()
        self._confirmation_rounds: Counter[str] = Counter()  # by build: rounds spent confirming a small change

    def get_analyses(
        self, group: list[Series], timeline: list[str], *, own_run_only: bool = False
    ) -> dict[Series, SeriesAnalysis]:
        """With `own_run_only`, the observations of other runs are excluded."""
        records = {one: self.writer.result_set.get_records(one) for one in group}
        if own_run_only:
            records = {one: records[one].filter_by_run(self.writer.run) for one in group}
        return analyse_series(records, timeline, self.thresholds)

    def _collect_requests(self, group: list[Series], plan: SamplingPlan, timeline: list[str]) -> Iterator[RoundRequest]:
        """A run that is not resuming must reach its verdicts by itself. They must also hold with older samples."""
        own_analyses = self.get_analyses(group, timeline, own_run_only=True)
        has_earlier_runs = any(
            run != self.writer.run for one in group for run in self.writer.result_set.get_records(one).by_run
        )
        views = [] if plan.resume else [own_analyses]
        if plan.resume or has_earlier_runs:
            views.append(self.get_analyses(group, timeline))
        for analyses in views:
            for one, analysis in analyses.items():
                yield from _add_precisions(analysis, policy.request_series_rounds(analysis, plan, self.family))
                for reference_case in filter(analyses.__contains__, self.suite.get_reference_cases(one)):
                    yield from policy.request_cliff_rounds(analysis, analyses[reference_case], plan)
        for analysis in own_analyses.values():
            yield from _add_precisions(analysis, policy.request_reference_rounds(analysis, plan))

    def _limit_to_capacity(self, requests: list[RoundRequest], timeline: list[str]) -> list[RoundRequest]:
        """Return the earliest requests whose builds can be ready at once. The others follow in later rounds."""
        selected: list[RoundRequest] = []
        builds: set[str] = set()
        for request in sorted(requests, key=lambda request: max(map(timeline.index, request.builds))):
            if len(builds.union(request.builds)) <= max(self.source.capacity, 2):
                builds.update(request.builds)
                selected.append(request)
        return selected

    def _register_candidate_changes(self, requests: list[RoundRequest]) -> None:
        """Record each candidate change before the first round that could confirm it."""
        for request in (request for request in requests if request.direction):
            (series,) = request.series
            changes = self.writer.result_set.get_records(series).candidate_changes
            key = (self.writer.run, *request.builds, request.direction)
            if not any((change.run, change.before, change.after, change.direction) == key for change in changes):
                self.writer.add_candidate_change(series, request.builds, request.direction, self.family)

    def _restart_workers(self, requests: list[RoundRequest]) -> None:
        small_changes = [request for request in requests if request.direction and request.size < RESTART_MAX_LOG_RATIO]
        for build in {build for request in small_changes for build in request.builds}:
            self._confirmation_rounds[build] += 1
            if self._confirmation_rounds[build] % RESTART_INTERVAL_ROUNDS == 0:
                self.source.restart_build(build)

    def _sample_block(self, group: list[Series], block: Block, max_size: int) -> float:
        """Take one round, or several at once if cores would be idle during set-up. Return the elapsed seconds."""
        series_by_key = {process_key: block.select_series(group, process_key) for process_key, _ in block.processes}
        parallel_count = min(self.source.count_parallel_setups(group), max_size)
        round_count = max(min(block.round_count, parallel_count // len(block.processes)), 1)
        processes = [(number, *process) for number in range(round_count) for process in sorted(block.processes)]
        self.rng.shuffle(processes)
        cached = not self.writer.run.is_quick and not any(request.direction for request in block.requests)
        samples = self.source.take_samples(
            [(build, series_by_key[process_key]) for _, process_key, build in processes], cached, block.precision
        )
        rounds: list[dict[str, list[tuple[str, Sample]]]] = [{} for _ in range(round_count)]
        for (number, process_key, build), sample in zip(processes, samples, strict=True):
            self.error_budget.add_sample(process_key, build, sample)
            rounds[number].setdefault(process_key, []).append((build, sample))
        for samples_by_key in rounds:
            self.writer.add_round((series_by_key[key], build_samples) for key, build_samples in samples_by_key.items())
        return sum(sample.seconds for sample in samples)

    def _take_rounds(
        self, group: list[Series], requests: list[RoundRequest], show_progress: Callable[[str], None]
    ) -> float:
        """Give each of `requests` at least one round, and return the elapsed seconds."""
        case_count = len({one.process_key for one in group})
        max_size, seconds = policy.get_block_size(case_count, self.source.get_max_live_count(group)), 0.0
        for block in pack_requests(requests, max_size):
            show_progress(block.requests[0].series[0].case)
            seconds += self._sample_block(group, block, max_size)
        return seconds

    def sample_once(
        self, group: list[Series], builds: list[str], show_progress: Callable[[str], None] = lambda _: None
    ) -> None:
        """Sample each build without seeking a verdict, for `--quick`."""
        size = min(max(self.source.capacity, 2), policy.MAX_BLOCK_SIZE)
        for start in range(0, max(len(builds) - 1, 1), size - 1):
            self.unavailable_builds |= self.source.prepare_builds(
                [b for b in builds[start : start + size] if b not in self.unavailable_builds]
            )
            if ready := tuple(build for build in builds[start : start + size] if build not in self.unavailable_builds):
                self._take_rounds(group, [RoundRequest(tuple(group), ready, Priority.ESSENTIAL)], show_progress)

    def sample_until_decided(
        self,
        group: list[Series],
        plan: SamplingPlan,
        timeline: list[str],
        show_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`timeline` holds the run's builds and all that are recorded, in order."""
        spent_seconds, case_count, first_round = 0.0, len({one.process_key for one in group}), self.writer.next_round
        plan = replace(plan, run_id=self.writer.run.id)
        while True:
            plan = replace(plan, builds=[build for build in plan.builds if build not in self.unavailable_builds])
            requests = [
                request
                for request in self._collect_requests(group, plan, timeline)
                if policy.is_within_time_budget(request, plan, spent_seconds / case_count)
                and self.unavailable_builds.isdisjoint(request.builds)
                and self.error_budget.allows_request(request)
            ]
            requests = self._limit_to_capacity(requests, timeline)
            if not requests:
                break
            self._register_candidate_changes(requests)
            self._restart_workers(requests)
            if unavailable := self.source.prepare_builds(
                [build for build in timeline if any(build in request.builds for request in requests)]
            ):
                self.unavailable_builds |= unavailable
            else:
                spent_seconds += self._take_rounds(group, requests, show_progress)
        finished_builds = [b for b in plan.builds if not any(self.error_budget.is_killed(one, b) for one in group)]
        # A run can be killed between the last round of a case and its "finished" record.
        results = (
            analysis.get_result(build)
            for analysis in self.get_analyses(group, timeline).values()
            for build in finished_builds
        )
        needs_marker = self.writer.next_round > first_round or any(result.state == "partial" for result in results)
        if finished_builds and plan.until_decided and needs_marker:
            self.writer.mark_finished(group, finished_builds)
