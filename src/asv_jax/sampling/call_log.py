"""Detects a file whose runs depend on earlier ones, as through a checkpoint outside its project."""

from collections.abc import Callable
from dataclasses import dataclass, field

from asv_jax.worker.file_types.job import CallCounts

# Counts that vary at random seldom move in one direction for this many runs.
MIN_RUN_COUNT = 10


@dataclass
class _RunCounts:
    """One group of counts on one build."""

    repeat: Callable[[], object]  # makes another run, which adds to `counts`
    counts: list[dict[str, int]] = field(default_factory=list)

    def find_drift(self) -> str:
        """Describe a count that changes monotonically over the runs, or return an empty string."""
        for name in {name: None for run in self.counts for name in run}:
            values = [run.get(name, 0) for run in self.counts]
            if values[0] != values[-1] and sorted(values) in (values, values[::-1]):
                return f"the number of {name} was {values[0]} in the first run and {values[-1]} in later ones"
        return ""


class CallLog:
    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], _RunCounts] = {}  # by build and group
        self._timed_groups: set[str] = set()

    def add(self, build: str, call_counts: CallCounts, repeat: Callable[[], object]) -> None:
        for group, counts in call_counts.items():
            if counts is None:
                self._timed_groups.add(group)
            else:
                self._runs.setdefault((build, group), _RunCounts(repeat)).counts.append(counts)

    def find_inconsistency(self) -> str:
        """Return how later runs on a build differ from its first, or an empty string. This may make further runs."""
        for (build, group), runs in list(self._runs.items()):
            if group in self._timed_groups:
                continue
            for _ in range(MIN_RUN_COUNT - len(runs.counts)):
                if runs.find_drift():
                    runs.repeat()
            if drift := runs.find_drift():
                return f"on {build}, {drift}"
        return ""
