"""Formats upgrade advice as text, for both the terminal and the dashboard."""

import json
from collections.abc import Iterable
from typing import Any

from asv_jax.analysis.advice import COST_TOLERANCE, Advice, Breakage, UpgradeCandidate
from asv_jax.analysis.clearance import Status
from asv_jax.analysis.comparisons import Comparison
from asv_jax.reporting import formatting
from asv_jax.reporting.formats import OutputFormat
from asv_jax.reporting.render import render_template
from asv_jax.reporting.report import round_ratio
from asv_jax.suites.series import Series

COLUMNS = ["Release", "Typical run", "Typical compile", "Worst regression", "Crashes, wrong results and gaps"]
MIN_NOTABLE_RATIO = 1.03  # a smaller typical change is printed as "the same"
MAX_REASON_LENGTH = 70


def _format_typical_ratio(ratio: float | None) -> str:
    if ratio is None:
        return "unknown"
    if 1 / MIN_NOTABLE_RATIO < ratio < MIN_NOTABLE_RATIO:
        return "the same"
    return f"{formatting.format_factor(ratio)} {'slower' if ratio > 1 else 'faster'}"


def _format_other_cases(series: Iterable[Series], suffix: str) -> str:
    other_count = len({entry.case for entry in series}) - 1
    return f", and {formatting.format_count(other_count, 'other case')} {suffix}" if other_count else ""


def _describe_regression(series: Series, comparison: Comparison) -> str:
    return f"{formatting.format_label_with_device(series)} is {formatting.format_change(series, comparison)}"


def _describe_breakage(breakage: Breakage) -> str:
    label = formatting.format_label_with_device(breakage.series)
    if breakage.error is not None:
        return f"{label} is off by {breakage.error:.0%}"
    if breakage.is_of_output:
        return f"{label} gives a wrong output"
    reason = breakage.reason[:MAX_REASON_LENGTH] + ("..." if len(breakage.reason) > MAX_REASON_LENGTH else "")
    return f"{label} fails ({reason}){'' if breakage.is_new else ', as on yours'}"


def _describe_breakages(breakages: list[Breakage]) -> str:
    if not breakages:
        return ""
    return _describe_breakage(breakages[0]) + _format_other_cases((breakage.series for breakage in breakages), "too")


def _describe_differences(candidate: UpgradeCandidate) -> str:
    if not (changed := [finding.series for finding in candidate.output_differences]):
        return ""
    return f"output of {formatting.format_label_with_device(changed[0])} differs{_format_other_cases(changed, 'too')}"


def _list_gaps(advice: Advice, candidate: UpgradeCandidate) -> list[str]:
    gaps = [f"measured only on {candidate.history.machine}"] if candidate.history is not advice.history else []
    if advice.current_release not in candidate.history.releases:
        return [f"{gaps[0]}, without {advice.current_release.label}"]
    if candidate.unmeasured_cases:
        gaps.append(f"{len(candidate.unmeasured_cases)} of {candidate.case_count} cases not measured")
    if candidate.inconclusive_cases:
        gaps.append(f"{formatting.format_count(len(candidate.inconclusive_cases), 'case')} not judged")
    return gaps


def format_row(advice: Advice, candidate: UpgradeCandidate) -> list[str]:
    """Return the cells of `candidate`, in the order of `COLUMNS`."""
    worst = "none" if candidate.status is Status.CLEAR else "none found"
    if candidate.worst_regression:
        worst = _describe_regression(*candidate.worst_regression)
    typical = (_format_typical_ratio(candidate.typical_ratios[name]) for name in ("run", "compile"))
    breakages = _describe_breakages(sorted(candidate.breakages, key=lambda breakage: not breakage.is_new))
    remarks = filter(None, [breakages, _describe_differences(candidate), *_list_gaps(advice, candidate)])
    return [candidate.release.label, *typical, worst, "; ".join(remarks) or "none"]


def _describe_tradeoffs(advice: Advice, candidate: UpgradeCandidate) -> list[str]:
    """Return sentences on the gains and costs of upgrading to `candidate`."""
    verbs, ratios = {"run": "runs", "compile": "compiles"}, candidate.typical_ratios
    phrases = [f"{verbs[name]} {_format_typical_ratio(ratio)}" for name, ratio in ratios.items() if ratio is not None]
    sentences = [f"A typical case {' and '.join(phrases)}."] if phrases else []
    if fixes := _describe_breakages(candidate.fixed_breakages):
        sentences.append(f"What it fixes: on {advice.current_release.label}, {fixes}.")
    if candidate.new_breakages:
        sentences.append(f"What breaks: {_describe_breakages(candidate.new_breakages)}.")
    if candidate.output_differences:
        sentences.append(f"The {_describe_differences(candidate)}, and no reference run shows which side is right.")
    if candidate.worst_regression:
        other_cases = _format_other_cases(candidate.regressed_series, "got worse")
        sentences.append(f"The cost: {_describe_regression(*candidate.worst_regression)}{other_cases}.")
    if gaps := _list_gaps(advice, candidate):
        sentences.append(f"This is not the whole story: {'; '.join(gaps)}.")
    return [*sentences, "Nothing measured gets worse."] if candidate.status is Status.CLEAR else sentences


def format_recommendation(advice: Advice) -> str:
    if advice.recommended is None:
        assert advice.best_upgrade
        current, upgrade = advice.current_release.label, advice.best_upgrade.release.label
        return f"Check the output before choosing between {current} and {upgrade}."
    if advice.is_inconclusive and not advice.best_upgrade:
        return f"Stay on {advice.current_release.label} until more is measured."
    return f"{'Move to' if advice.chosen_candidate else 'Stay on'} {advice.recommended.label}."


def _describe_no_upgrade(advice: Advice) -> str:
    if broken := [candidate for candidate in advice.candidates if candidate.is_covered]:
        version, breakage = broken[-1].release.label, _describe_breakages(broken[-1].new_breakages)
        return f"Each later release that was measured breaks something. On {version}, {breakage}."
    if advice.candidates:
        return "No later release has been measured on enough of these cases."
    return "No later release is recorded."


def format_reasons(advice: Advice) -> list[str]:
    """Return the reasons for the recommendation, as paragraphs."""
    best, ruled_out = advice.best_upgrade, advice.best_breaking_candidate
    paragraphs = [_describe_no_upgrade(advice)]
    if best:
        rationale = "Of the releases that break nothing, "
        rationale += f"it is the newest within {COST_TOLERANCE:.0%} of the best in time and memory."
        if not advice.chosen_candidate:
            rationale = "Each later release breaks something, is worse overall or has not been measured enough."
            rationale += f" If you must move, the best is {best.release.label}."
        paragraphs = [" ".join([rationale, *_describe_tradeoffs(advice, best)])]
    if ruled_out:
        start = f"The releases after {best.release.label} are ruled out by what they break. " if best else ""
        start += f"If that does not concern you, the best is {ruled_out.release.label}."
        paragraphs.append(" ".join([start, *_describe_tradeoffs(advice, ruled_out)]))
    return paragraphs


def format_summary(advice: Advice) -> str:
    best = advice.best_upgrade
    sentences = [f"From {advice.current_release.label}:", format_recommendation(advice)]
    if best and advice.recommended == advice.current_release:
        sentences.append(f"The best upgrade is {best.release.label}.")
    sentences += _describe_tradeoffs(advice, best) if best else [_describe_no_upgrade(advice)]
    return " ".join(sentences)


def _serialize_candidate(candidate: UpgradeCandidate) -> dict[str, Any]:
    worst = candidate.worst_regression and {
        "benchmark": candidate.worst_regression[0].name,
        "ratio": round_ratio(candidate.worst_regression[1].ratio),
    }
    return {
        "release": candidate.release.label,
        "machine": candidate.history.machine,
        "eligible": candidate.is_eligible,
        "typical": {name: round_ratio(ratio) for name, ratio in candidate.typical_ratios.items()},
        "worst_regression": worst,
        "regressions": len(candidate.regressed_series),
        "broken": [
            {
                "benchmark": breakage.series.name,
                "reason": breakage.reason or None,
                "error": breakage.error,
                "new": breakage.is_new,
            }
            for breakage in candidate.breakages
        ],
        "fixed": [
            {"benchmark": breakage.series.name, "reason": breakage.reason} for breakage in candidate.fixed_breakages
        ],
        "cases": candidate.case_count,
        "not_measured": len(candidate.unmeasured_cases),
        "not_judged": len(candidate.inconclusive_cases),
    }


def serialize_advice(advice: Advice) -> dict[str, Any]:
    return {
        "from": advice.current_release.label,
        "machine": advice.history.machine,
        "recommended": advice.recommended.label if advice.recommended else None,
        "best_upgrade": advice.best_upgrade.release.label if advice.best_upgrade else None,
        "advice": " ".join([format_recommendation(advice), *format_reasons(advice)]),
        "releases": list(map(_serialize_candidate, advice.candidates)),
    }


def render_advice(advice: Advice, output_format: OutputFormat, user_kind: str) -> str:
    if output_format is OutputFormat.json:
        return json.dumps(serialize_advice(advice), indent=1)
    table = [COLUMNS, *(format_row(advice, candidate) for candidate in advice.candidates)]
    context = {"table": table, "answer": format_recommendation(advice), "reasons": format_reasons(advice)}
    is_markdown = output_format is OutputFormat.markdown
    return render_template("advice.txt", advice=advice, kind=user_kind, markdown=is_markdown, **context)
