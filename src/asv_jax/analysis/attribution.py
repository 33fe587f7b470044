"""Ranks the findings for a user's file, and finds the releases that they do not affect."""

from dataclasses import replace
from math import inf, log

from asv_jax.analysis.clearance import Status
from asv_jax.analysis.history import KINDS_BY_SEVERITY, REGRESSION_KINDS, AnalysisResult, Finding, History
from asv_jax.analysis.series_analysis import ChangePoint, SeriesAnalysis
from asv_jax.builds.spec import BuildSpec
from asv_jax.suites import metrics
from asv_jax.suites.series import Series


def get_sibling_metric(history: History, series: Series, method: str) -> SeriesAnalysis | None:
    """Return the analysis of another metric (`method`) of the same case."""
    other = history.suite.series.get(series.name.replace(f".{series.method}(", f".{method}(", 1))
    return history.get_analysis(other) if other and other is not series else None


def compute_importance(history: History, series: Series, change: ChangePoint) -> tuple[bool, float]:
    """Return a sort key. For part of a script, it has the seconds added. A whole script ranks below its parts."""
    if change.comparison.verdict in ("newly_failing", "newly_passing"):
        return True, inf
    if series.is_plan:  # bytes are not comparable with seconds, so any change of time ranks higher
        return True, 0.0
    if series.kind not in ("Function", "Rest", "Loop"):
        weight = series.metric.weight if series.kind else 1
        return series.kind != "Script", abs(change.comparison.signed_log_ratio) * weight
    old, new = (history.get_analysis(series).get_value(build) or 0.0 for build in (change.before, change.after))
    if series.kind == "Loop":  # at the old speed, its iterations would have taken this much less time
        return True, series.case_metadata["entry"]["seconds"] * (1 - min(old, new) / max(old, new))
    count_methods = {"time_run": "track_calls", "time_compile": "track_compiles", "track_compiles": "time_compile"}
    multiplier = get_sibling_metric(history, series, count_methods[series.method])
    return True, abs(new - old) * ((multiplier and multiplier.get_value(change.after)) or 1)


def is_explained_by_call_count(history: History, series: Series, change: ChangePoint) -> bool:
    """Return whether a compile count changed only in proportion to the call count, as in a time-limited loop."""
    calls = get_sibling_metric(history, series, "track_calls")
    if series.metric is not metrics.COMPILES or not calls or not change.comparison.ratio:
        return False
    old, new = calls.get_value(change.before), calls.get_value(change.after)
    if not old or not new:
        return False
    return abs(log(change.comparison.ratio * old / new)) < log(series.metric.min_ratio)


def _to_change_point(finding: Finding) -> ChangePoint:
    return ChangePoint(finding.before.label if finding.before else "", finding.after.label, finding.comparison)


def remove_redundant_findings(history: History, result: AnalysisResult) -> AnalysisResult:
    """Return `result` without the findings that other findings imply."""
    largest_cliffs = {(f.series, f.after): f for f in reversed(result.findings) if f.kind == "cliff"}
    reported = {(f.series.case, f.after) for f in result.findings if f.series.metric.name in ("run", "compile")}

    def is_distinct(finding: Finding) -> bool:
        if finding.kind == "cliff":  # keep only the one against the fastest reference case
            return largest_cliffs[finding.series, finding.after] is finding
        if finding.series.metric is metrics.FIRST_CALL:
            return (finding.series.case, finding.after) not in reported
        return not is_explained_by_call_count(history, finding.series, _to_change_point(finding))

    findings, inconclusive = list(filter(is_distinct, result.findings)), list(filter(is_distinct, result.inconclusive))
    return replace(result, findings=findings, inconclusive=inconclusive)


def _select_regressions(result: AnalysisResult) -> list[Finding]:
    """Allocation has no cost by itself, so it counts only if nothing else regressed."""
    regressions = [finding for finding in result.findings if finding.kind in REGRESSION_KINDS]
    return [finding for finding in regressions if finding.series.metric is not metrics.ALLOCATED] or regressions


def _find_most_important(history: History, findings: list[Finding]) -> Finding | None:
    def get_rank(finding: Finding) -> tuple[int, tuple[bool, float]]:
        importance = compute_importance(history, finding.series, _to_change_point(finding))
        return -KINDS_BY_SEVERITY.index(finding.kind), importance

    return max(findings, key=get_rank, default=None)


def find_main_finding(history: History, result: AnalysisResult) -> Finding | None:
    return _find_most_important(history, _select_regressions(result))


def find_greatest_improvement(history: History, result: AnalysisResult) -> Finding | None:
    improvements = [f for f in result.findings if f.kind == "improvement" and f.series.unit == "seconds"]
    return _find_most_important(history, improvements)


def has_run_jax(history: History) -> bool:
    observations = (o for series in history.series for o in history.result_set.get_records(series).observations)
    return any(observation.output and observation.output["ran_jax"] for observation in observations)


def find_unaffected(history: History, result: AnalysisResult) -> tuple[BuildSpec | None, list[BuildSpec]]:
    """Return the newest release that is shown to be unaffected, and the later ones that are inconclusive."""
    regressions = _select_regressions(result)
    timed = (item for item in history.analyses if item.series.unit == "seconds" and not item.series.is_optional)
    required = [analysis for analysis in timed if analysis.measured_builds] or history.analyses
    measured = [release for release in history.releases if all(release.label in item.rounds for item in required)]
    for correction in (finding for finding in result.findings if finding.is_fix and finding.is_of_output):
        measured = [release for release in measured if not release < correction.after]

    def is_affected(release: BuildSpec) -> bool:
        # A gradual change affects every release after its `before`.
        started = (
            f for f in regressions if not release < f.after or (f.is_gradual and f.before and f.before < release)
        )
        return any(not finding.is_fixed_by(release) for finding in started)

    inconclusive: list[BuildSpec] = []
    for release in (release for release in reversed(measured) if not is_affected(release)):
        upgrade = remove_redundant_findings(history, history.analyse_upgrade(measured[0], release))
        # `is_affected` has covered its findings, so only inconclusive comparisons remain to check.
        if release == measured[0] or replace(upgrade, findings=[]).status is Status.CLEAR:
            return release, inconclusive
        inconclusive.insert(0, release)
    return None, inconclusive
