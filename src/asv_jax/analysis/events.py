"""Groups related findings into events."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.history import Finding

BREAKAGE_IMPORTANCE = 10.0  # a failure counts as this log ratio, which no slowdown reaches


def compute_importance(finding: Finding, comparison: Comparison | None = None) -> float:
    """Return the weighted size of `comparison`, which defaults to the finding's current comparison."""
    if finding.kind in ("failure", "changed output") or finding.is_fix:
        return BREAKAGE_IMPORTANCE
    return finding.weight * abs((comparison or finding.current_comparison).signed_log_ratio)


@dataclass(frozen=True, eq=False)
class Event:
    findings: list[Finding]  # the most important first

    @property
    def main_finding(self) -> Finding:
        return self.findings[0]


def get_cause_key(finding: Finding) -> Hashable:
    """Return a key that is equal where one release changed one metric of one library in one direction."""
    series = finding.series
    origin = series.workload if finding.reference_case else (finding.last_good, finding.introduced)
    platform = finding.machine, finding.environment, finding.device
    return origin, platform, series.library, series.metric.name, finding.kind, finding.is_open, finding.is_fix


def get_headline_key(finding: Finding) -> Hashable:
    """Extend `get_cause_key` by the benchmark and the resolution, so that one sentence describes the whole group."""
    reference_params = finding.reference_case and frozenset(
        finding.reference_case.params.items() - finding.series.params.items()
    )
    resolution = finding.status, finding.fixed_in, finding.eased_in, finding.reference_case and finding.last_bad
    return get_cause_key(finding), finding.series.benchmark["name"], reference_params, resolution


def group_findings(findings: Iterable[Finding], key: Callable[[Finding], Hashable]) -> list[Event]:
    """Return one event per `key`, in descending order of importance."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in sorted(findings, key=compute_importance, reverse=True):
        groups.setdefault(key(finding), []).append(finding)
    return list(map(Event, groups.values()))
