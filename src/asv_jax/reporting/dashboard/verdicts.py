"""Precomputes the verdict for every pair of releases, so that the compare page only looks it up."""

from collections.abc import Iterable
from itertools import combinations, groupby
from typing import Any, cast

from asv_jax.analysis.clearance import decide_status
from asv_jax.analysis.comparisons import Comparison, Verdict
from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard import exports
from asv_jax.reporting.dashboard.model import Site

CODES = {
    "worse": "w",
    "better": "b",
    "same": "s",
    "noisy": "n",
    "unconfirmed": "u",
    "disconnected": "a",
    "worse on the way": "r",
    "newly_failing": "x",
    "newly_passing": "m",
    "failing": "f",
    "unknown": "k",
}
# What each code counts as in an upgrade, and in the downgrade between the same two releases.
UPGRADE_VERDICTS = {code: cast(Verdict, verdict) for verdict, code in CODES.items()}
UPGRADE_VERDICTS["r"] = "worse"
DOWNGRADE_VERDICTS = {
    code: Comparison(verdict).reverse_direction().verdict for code, verdict in UPGRADE_VERDICTS.items()
}
DOWNGRADE_VERDICTS["r"] = "unconfirmed"
INCONCLUSIVE_VERDICTS = ("noisy", "unconfirmed", "disconnected")


def _get_code(history: History, analysis: SeriesAnalysis, a: str, b: str) -> str:
    has_estimates = a in analysis.estimates.by_build and b in analysis.estimates.by_build
    verdict = analysis.get_verdict(a, b)[0] if has_estimates else analysis.compare_builds(a, b).verdict
    if verdict in INCONCLUSIVE_VERDICTS and history.find_intermediate_regressions(analysis, a, b):
        return CODES["worse on the way"]
    return CODES[verdict]


def _list_codes(history: History, analysis: SeriesAnalysis) -> list[str]:
    """Return a letter for each pair of builds, in the order (0, 1), (0, 2) and so on."""
    pairs = list(combinations(history.build_labels, 2))
    if analysis.is_flat and analysis.measured_builds == history.build_labels:
        return [CODES["same"]] * len(pairs)
    return [_get_code(history, analysis, a, b) for a, b in pairs]


def _run_length_encode(codes: Iterable[str]) -> str:
    """Join `codes`, writing a repeated letter once, followed by its count."""
    runs = ((code, len(list(run))) for code, run in groupby(codes))
    return "".join(f"{code}{count if count > 1 else ''}" for code, count in runs)


def _decide_statuses(history: History, codes: dict[SeriesAnalysis, list[str]]) -> dict[str, str]:
    """Return the initial of a `Status` for each pair of builds, in each direction."""
    analyses_with_gaps = [analysis for analysis in codes if analysis.has_gaps]

    def decide_initial(verdicts: list[Verdict], old: str, new: str) -> str:
        if any(analysis.find_gap(old, new) for analysis in analyses_with_gaps):
            verdicts = [*verdicts, "incomplete"]
        return decide_status(verdicts, is_evidence_valid=not history.result_set.is_damaged).name[0]

    upgrades, downgrades = [], []
    for (a, b), column in zip(combinations(history.build_labels, 2), zip(*codes.values(), strict=True), strict=False):
        upgrades.append(decide_initial([UPGRADE_VERDICTS[code] for code in set(column)], a, b))
        downgrades.append(decide_initial([DOWNGRADE_VERDICTS[code] for code in set(column)], b, a))
    return {"upgrade": _run_length_encode(upgrades), "downgrade": _run_length_encode(downgrades)}


def _get_cliff_ratios(history: History, analysis: SeriesAnalysis) -> dict[str, dict[str, float]]:
    ratios_by_reference: dict[str, dict[str, float]] = {}
    for reference_case, span in history.find_cliff_spans(analysis):
        confirmed_ratios = {build: float(f"{c.ratio:.3g}") for build, c in span.ratios.items() if c.verdict == "worse"}
        label = formatting.format_reference_label(analysis.series, reference_case)
        ratios_by_reference.setdefault(label, {}).update(confirmed_ratios)
    return ratios_by_reference


def serialize_history(site: Site, history: History) -> dict[str, Any]:
    codes = {analysis: _list_codes(history, analysis) for analysis in history.judged_analyses}
    series = [
        {
            "label": formatting.format_label_with_device(analysis.series),
            "command": formatting.format_explain_prefix(analysis.series),
            "link": site.get_series_url(history, analysis.series),
            "reasons": {build: analysis.get_result(build).reason for build in analysis.failures},
            "metric": analysis.series.metric.name,
            "unit": analysis.series.unit,
            "values": exports.list_values(analysis, history.releases),
            "cliffs": _get_cliff_ratios(history, analysis),
            "verdicts": _run_length_encode(codes[analysis]),
        }
        for analysis in history.judged_analyses
    ]
    statuses = {}  # by the page's metric filter, where "" selects all metrics
    for metric in sorted({"", *(analysis.series.metric.name for analysis in codes)}):
        selected = {analysis: codes[analysis] for analysis in codes if metric in ("", analysis.series.metric.name)}
        statuses[metric] = _decide_statuses(history, selected)
    machine = site.get_machine_label(history)
    return {"place": machine, "releases": history.build_labels, "series": series, "statuses": statuses}
