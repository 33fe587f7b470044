"""The overview's chart: float16 segment_sum, which has a regression on the CPU and an unrelated cliff on the GPU."""

from dataclasses import dataclass

from asv_jax.analysis.history import Finding, History
from asv_jax.reporting import charts
from asv_jax.reporting.dashboard.model import Site

WORKLOAD = "segment_sum.SegmentSum"
CASES = [("float16", "sorted"), ("float16", "shuffled"), ("float32", "shuffled")]


@dataclass(frozen=True)
class HeadlineChart:
    chart: charts.Chart
    history: History
    size: int
    finding: Finding | None  # the worst regression on a CPU, or the cliff on a GPU
    affected_count: int  # how many cases regressed with it
    case_count: int


def create_headline_chart(site: Site, device: str) -> HeadlineChart | None:
    for history in site.histories:
        run_analyses = (analysis for analysis in history.analyses if analysis.series.metric.name == "run")
        on_device = (analysis for analysis in run_analyses if analysis.series.device == device)
        analyses = [analysis for analysis in on_device if analysis.series.workload == WORKLOAD]
        sizes = [int(analysis.series.params.get("size", 0)) for analysis in analyses if analysis.measured_builds]
        if not sizes:
            continue
        size = max(sizes) if device == "gpu" else min(sizes)
        analyses = [analysis for analysis in analyses if analysis.series.params.get("size") == str(size)]
        by_case = {
            (analysis.series.params.get("dtype"), analysis.series.params.get("order")): analysis
            for analysis in analyses
        }
        if CASES[0] not in by_case:
            continue
        kind, series = "cliff" if device == "gpu" else "regression", {analysis.series for analysis in analyses}
        findings = [f for f in site.results[history].findings if f.kind == kind and f.series in series]
        primary = [
            f
            for f in findings
            if f.series is by_case[CASES[0]].series
            and not (f.reference_case and f.reference_case.params["order"] == "sorted")
        ]
        affected_count = sum(finding.after == primary[0].after for finding in findings) if primary else 0
        lines = [charts.create_line(" ".join(case), by_case[case]) for case in CASES if case in by_case]
        chart = charts.Chart(lines, site.get_axis(history), 220)
        return HeadlineChart(chart, history, size, next(iter(primary), None), affected_count, len(analyses))
    return None
