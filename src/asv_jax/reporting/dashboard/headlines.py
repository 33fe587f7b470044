"""Formats an event as a sentence that is true of exactly the cases that it names."""

from collections.abc import Iterable

from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.events import Event
from asv_jax.analysis.history import Finding
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard import names
from asv_jax.suites.series import Series

MAX_NAMED_CASE_COUNT = 3  # listed individually, when no parameter filter describes them


def _join_items(items: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_case_count(affected: list[Series], recorded: list[Series]) -> str:
    return f"{len(affected)} of {len(recorded)} cases"


def describe_cases(affected: list[Series], recorded: list[Series]) -> str:
    """Describe the `affected` subset of the `recorded` cases. Return an empty string if all are affected."""
    axes = names.find_axes(recorded)
    values = {
        axis: [value for value in axes[axis] if any(series.params[axis] == value for series in affected)]
        for axis in axes
    }

    def is_exact_filter(filter_axes: Iterable[str]) -> bool:
        match_count = sum(all(series.params[axis] in values[axis] for axis in filter_axes) for series in recorded)
        return match_count == len(affected)

    if not is_exact_filter(axes):
        if len(affected) > MAX_NAMED_CASE_COUNT:
            return format_case_count(affected, recorded)
        ordered = sorted(affected, key=lambda series: series.index)
        return "; ".join(names.format_case(series, axes) for series in ordered)
    required_axes = list(axes)
    for axis in reversed(axes):
        if is_exact_filter(fewer := [other for other in required_axes if other != axis]):
            required_axes = fewer
    return ", ".join(names.format_parameter(axis, _join_items(values[axis], "or")) for axis in required_axes)


def _format_ratio_range(comparisons: Iterable[Comparison]) -> str:
    """Return text such as "2x to 30x", or an empty string if any comparison has no ratio."""
    ratios = [comparison.ratio or 0.0 for comparison in comparisons]
    if not all(ratios):
        return ""
    sizes = sorted(max(ratio, 1 / ratio) for ratio in ratios)
    return " to ".join(dict.fromkeys(map(formatting.format_factor, (sizes[0], sizes[-1]))))


def _format_resolution_clause(findings: list[Finding]) -> str:
    main = findings[0]
    if main.fixed_in:
        fix_release = formatting.format_fix_release(main)
        if main.eased_in:
            return f", mostly recovered by {main.eased_in.label}, and fully {fix_release}"
        return f" and {'ran again' if main.kind == 'failure' else 'recovered'} {fix_release}"
    if main.status != "partly recovered":
        return ""
    remaining = [f.remaining for f in findings if f.remaining and f.remaining.verdict == "worse"]
    clause = ", and have only partly recovered"
    if len(remaining) < len(findings):
        return clause
    return f"{clause}, to {formatting.format_change(main.series, remaining[0], _format_ratio_range(remaining))}"


def format_headline(event: Event, recorded: list[Series]) -> str:
    main, findings = event.main_finding, event.findings
    cases = describe_cases([finding.series for finding in findings], recorded)
    description = names.get_inline_title(main.series) + (f" ({cases})" if cases else "")
    if main.series.kind:  # the parts of a user's file have names of their own
        description = _join_items([formatting.format_label(finding.series) for finding in findings], "and")
    start = f"On the {main.device.upper()}, {description}"
    release_range = formatting.format_release_range(main)
    if main.is_fix:
        return f"{start} stopped {'giving a wrong output' if main.is_of_output else 'failing'} {release_range}."
    if main.kind == "changed output":
        return f"{start} gave another output {release_range}{_format_resolution_clause(findings)}."
    if main.reference_case and main.last_bad:
        ratio_range = _format_ratio_range(finding.remaining or finding.comparison for finding in findings)
        reference_label = formatting.format_reference_label(main.series, main.reference_case)
        return f"{start} are {ratio_range} slower than with {reference_label} in {main.last_bad.label}."
    if main.kind == "failure":
        return f"{start} started to fail {release_range}{_format_resolution_clause(findings)}."
    ratio_range = _format_ratio_range(finding.comparison for finding in findings)
    change = formatting.format_change(main.series, main.comparison, ratio_range)
    cause = f", {formatting.format_cause(main)}" if formatting.format_cause(main) else ""
    return f"{start} became {change} {release_range}{cause}{_format_resolution_clause(findings)}."
