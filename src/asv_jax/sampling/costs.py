"""Estimates the duration of a measurement from recorded runs."""

from statistics import median

from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series

# Per build, where nothing is recorded. On a GPU, each process initialises the device and compiles for longer.
CPU_CASE_SECONDS, GPU_CASE_SECONDS = 1.0, 5.0
LARGE_CASE_FACTOR = 3  # multiplies those durations


def _get_recorded_seconds(store: ResultStore, group: list[Series]) -> float:
    """Return the median seconds per build over the recorded runs of `group` on any machine, or 0."""
    seconds: dict[str, float] = {}
    builds: dict[str, set[str]] = {}
    for result_set in store.result_sets.values():
        for observation in (
            o for one in group for o in result_set.get_records(one).observations if o.seconds and not o.run.is_quick
        ):
            seconds[observation.run.id] = seconds.get(observation.run.id, 0) + observation.seconds
            builds.setdefault(observation.run.id, set()).add(observation.build)
    return median([seconds[run] / len(builds[run]) for run in seconds] or [0])


def _get_default_seconds(series: Series) -> float:
    seconds = GPU_CASE_SECONDS if series.device == "gpu" else CPU_CASE_SECONDS
    return seconds * LARGE_CASE_FACTOR if series.case_metadata.get("large") else seconds


def estimate_seconds_per_build(store: ResultStore, groups: list[list[Series]]) -> list[float]:
    return [
        _get_recorded_seconds(store, group)
        or sum({one.process_key: _get_default_seconds(one) for one in group}.values())
        for group in groups
    ]
