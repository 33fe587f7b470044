"""The table and the headline of `asv-jax track`."""

from typing import Any

from asv_jax.analysis import attribution
from asv_jax.analysis.history import AnalysisResult, Finding, History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.analysis.series_results import BuildResult
from asv_jax.reporting import formatting
from asv_jax.suites import metrics

COLUMNS = ("run", "compile", "first_call", "calls", "compiles", "planned_memory", "peakmem", "allocated", "kept")
MARKS = {"regression": " ▲", "improvement": " ▼"}
_NAMES_BY_KIND = {"Script": "The whole process", "Rest": "The rest, outside the functions that are listed,"}


def _get_failure_reason(results: list[BuildResult]) -> str:
    failure_reasons = "; ".join(dict.fromkeys(result.reason for result in results if result.state == "failed"))
    if failure_reasons or any(result.has_outcome for result in results):
        return failure_reasons
    return max((result.reason for result in results), default="") or "gave no result"


def serialize_release(release: str, analyses: list[SeriesAnalysis]) -> dict[str, Any]:
    results = {analysis.series.name: analysis.get_result(release) for analysis in analyses}
    estimates = {name: result.estimate for name, result in results.items() if result.estimate}
    reason = _get_failure_reason(list(results.values()))
    return {
        "release": release,
        "state": "failed" if reason else "done",
        "reason": reason,
        "values": {name: result.value for name, result in results.items()},
        "intervals": {name: estimate.interval for name, estimate in estimates.items()},
        "two_speeds": {name: estimate.modes for name, estimate in estimates.items() if estimate.modes},
    }


def list_skip_reasons(releases: list[str], analyses: list[SeriesAnalysis]) -> list[dict[str, str]]:
    """Return the reason for each case and release whose timing the case itself skipped."""
    run_analyses = [analysis for analysis in analyses if analysis.series.metric.name == metrics.RUN.name]
    results = ((analysis, release, analysis.get_result(release)) for analysis in run_analyses for release in releases)
    return [
        {"name": formatting.format_label(analysis.series), "release": release, "reason": result.reason}
        for analysis, release, result in results
        if result.state == "skipped"
    ]


def _format_remark(release: str, analyses: list[SeriesAnalysis]) -> str:
    results = [analysis.get_result(release) for analysis in analyses if not analysis.series.is_plan] or [BuildResult()]
    for state in ("failed", "skipped"):
        if reason := next((result.reason for result in results if result.state == state), ""):
            return f"{state}: {reason[:200]}"
    return formatting.format_modes(results[0].estimate, analyses[0].series.unit)


def create_table(
    releases: list[str], skipped: dict[str, str], analyses: list[SeriesAnalysis], result: AnalysisResult
) -> list[list[str]]:
    """Return a row per case and release. `skipped` maps each release that could not be installed to the reason."""
    cases: dict[str, dict[str, SeriesAnalysis]] = {}
    for analysis in analyses:
        name = analysis.series.metric.name
        cases.setdefault(formatting.format_label(analysis.series), {})[name if name in COLUMNS else "value"] = analysis
    columns = [name for name in (*COLUMNS, "value") if any(name in case for case in cases.values())]
    changes = (finding for finding in reversed(result.findings) if not finding.is_fix)
    marks = {(f.series, f.after.label): MARKS[f.kind] for f in changes if f.kind in MARKS}

    def format_cell(analysis: SeriesAnalysis | None, release: str) -> str:
        if analysis is None or release in skipped:
            return ""
        mark = marks.get((analysis.series, release), "")
        return formatting.format_quantity(analysis.get_value(release), analysis.series.unit) + mark

    rows = [["case", "release", *columns, ""]]
    for label, case in cases.items():
        ordered = [case[name] for name in columns if name in case]
        for index, release in enumerate(releases):
            remark = f"skipped: {skipped[release][:200]}" if release in skipped else _format_remark(release, ordered)
            cells = [format_cell(case.get(column), release) for column in columns]
            rows.append(["" if index else label, release, *cells, remark])
    is_named = any("name" in analysis.series.params for analysis in analyses)
    return rows if len(cases) > 1 or is_named else [row[1:] for row in rows]


def _describe_sibling_metric(history: History, finding: Finding) -> str:
    """Describe the compile time if `finding` is about the run time, and the run time otherwise."""
    is_run = finding.series.metric.name == metrics.RUN.name
    analysis = attribution.get_sibling_metric(history, finding.series, "time_compile" if is_run else "time_run")
    if not analysis or not finding.before or finding.series.metric.name not in ("run", "compile", "compiles"):
        return ""
    comparison = analysis.compare_builds(finding.before.label, finding.after.label)
    phase = "compiling" if is_run else "running"
    if comparison.is_change:
        return f"; it is {formatting.format_change(analysis.series, comparison)}{'' if is_run else ' to run'}"
    return f"; {phase} is unchanged" if comparison.verdict == "same" else ""


def format_headline(history: History, finding: Finding) -> str:
    series, release_range = finding.series, formatting.format_release_range(finding)
    name = _NAMES_BY_KIND.get(series.kind, f"`{formatting.format_label(series)}`")
    resolution = f" It is {formatting.format_resolution(finding)}." if finding.fixed_in else ""
    if finding.is_of_output:
        output_name = "What it prints" if series.kind == "Script" else f"The output of {name}"
        verb = "is corrected" if finding.is_fix else "changes"
        return f"{output_name} {verb} {release_range}: {formatting.format_finding(finding)}.{resolution}"
    if finding.is_fix and finding.before:
        return f"{name} fails in {finding.before.label} and runs in {finding.after.label}: {finding.reason}."
    if finding.kind == "failure":
        return f"{name} fails {release_range}: {finding.reason.rstrip('.')}.{resolution}"
    if series.metric is metrics.COMPILES:
        old, new = (formatting.format_number(value or 0) for value in finding.values)
        return f"{name} recompiles {release_range}: it is compiled {new} times, and was {old}.{resolution}"
    verb = "runs" if series.metric.name == metrics.RUN.name else "is"
    change = formatting.format_change(series, finding.comparison)
    return f"{name} {verb} {change} {release_range}{_describe_sibling_metric(history, finding)}.{resolution}"
