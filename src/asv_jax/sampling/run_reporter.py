"""Prints the failures and the summary of a run to stderr."""

from collections import Counter

from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import log_message
from asv_jax.sampling.progress import format_duration
from asv_jax.sampling.replies import KILLED_REASON
from asv_jax.sampling.scheduler import Scheduler
from asv_jax.suites.series import Series


class RunReporter:
    def __init__(self, scheduler: Scheduler, releases: dict[str, BuildSpec]) -> None:
        """`releases` is by label, and the run keeps adding to it."""
        self._scheduler, self._writer, self._releases = scheduler, scheduler.writer, releases
        self._logged_failures: set[tuple[str, str]] = set()  # by case and build

    def log_failures(self, group: list[Series], timeline: list[str]) -> bool:
        """Log the failures of `group` that have not been logged yet, and return whether there were any."""
        failures: dict[tuple[str, str], list[str]] = {}
        for series, analysis in self._scheduler.get_analyses(group, timeline, own_run_only=True).items():
            for build in timeline:
                is_killed = self._scheduler.error_budget.is_killed(series, build)
                if (is_killed or build in analysis.failures) and (series.case, build) not in self._logged_failures:
                    self._logged_failures.add((series.case, build))
                    reason = KILLED_REASON if is_killed else analysis.get_result(build).reason
                    failures.setdefault((series.case, reason), []).append(self._releases[build].name)
        for (case, reason), builds in failures.items():
            log_message(f"{', '.join(builds)}: {case} failed: {reason}")
        return bool(failures)

    def log_summary(
        self, groups: list[list[Series]], builds: list[str], skip_counts: Counter[str], seconds: float
    ) -> None:
        result_set = self._writer.result_set
        observed = [
            (series.case, observation)
            for group in groups
            for series in group
            for observation in result_set.get_records(series).filter_by_run(self._writer.run).observations
        ]
        failed = {case for case, _ in self._logged_failures}
        measured = {case for case, observation in observed if observation.value is not None} - failed
        reasons = {case: one.error.reason for case, one in observed if one.error and case not in measured | failed}
        skip_counts = skip_counts + Counter(reasons.values())
        skipped = "".join(f", {count} skipped ({reason})" for reason, count in skip_counts.items())
        kind = "builds" if result_set.timeline_key else "releases"
        title = self._releases[builds[0]].name if len(builds) == 1 else f"{len(builds)} {kind}"
        log_message(f"{title}: {len(measured)} measured, {len(failed)} failed in {format_duration(seconds)}{skipped}")

    def log_reference_builds(self, reference_builds: set[str]) -> None:
        if labels := sorted(reference_builds, key=self._releases.__getitem__):
            log_message(f"To connect this to the history, {' and '.join(labels)} shared its rounds.")
