"""Splits a run into jobs, and estimates what it will cost."""

from collections import defaultdict

from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.builds.spec import BuildSpec
from asv_jax.sampling import costs, policy
from asv_jax.sampling.scheduler import group_series
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series

# Rough, for estimates only.
GB_ON_CPU, GB_WITH_CUDA = 0.8, 6.0


def estimate_seconds_per_release(store: ResultStore, series: list[Series]) -> dict[str, float]:
    """Return the estimate for each workload, from recorded durations where there are any."""
    groups = group_series(series, store.suite)
    seconds: dict[str, float] = defaultdict(float)
    for group, cost in zip(groups, costs.estimate_seconds_per_build(store, groups), strict=True):
        seconds[group[0].workload] += cost
    return seconds


def list_reference_releases(
    store: ResultStore, environment: PinnedEnvironment, releases: list[BuildSpec]
) -> set[BuildSpec]:
    """Return the recorded releases that a node may also measure, to connect `releases` to its history."""
    references = set()
    for result_set in (result_set for result_set in store.result_sets.values() if result_set.name == environment.name):
        known = {release.label: release for release in (*result_set.releases.values(), *releases)}
        finished = result_set.list_finished_releases()
        usable = {release.label for release in finished if environment.supports_release(release)}
        timeline = sorted(known, key=known.__getitem__)
        plan = policy.plan_reference_builds([release.label for release in releases], usable, timeline)
        references |= {known[build] for build in (*plan.builds, *(distant for distant, _ in plan.reference_pairs))}
    return references


def split_workloads(series: list[Series], job_count: int | None) -> list[list[str]]:
    """Assign workloads round-robin. Durations are ignored, so that a rerun gives the same jobs."""
    workloads = sorted({case.workload for case in series})
    group_count = min(job_count or len(workloads), len(workloads))
    return [workloads[start::group_count] for start in range(group_count)]


def estimate_disk_usage(environment: PinnedEnvironment, releases: list[BuildSpec]) -> tuple[int, float]:
    """Return the number of environments that are not built yet, and their size in GB."""
    missing_count = sum(not environment.is_built(release) for release in releases)
    return missing_count, missing_count * (GB_WITH_CUDA if environment.cuda_device else GB_ON_CPU)
