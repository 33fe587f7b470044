"""A report of findings, in each format."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from asv_jax.analysis.events import Event
from asv_jax.analysis.history import AnalysisResult, Finding, History
from asv_jax.reporting import formatting, sections
from asv_jax.reporting.formats import OutputFormat
from asv_jax.reporting.render import render_template
from asv_jax.reporting.sections import Section

MAX_INCONCLUSIVE_COUNT = 10  # listed in a report, unless `lists_all_inconclusive` is set


def round_ratio(ratio: float | None) -> float | None:
    return ratio and float(f"{ratio:.4g}")


def serialize_finding(finding: Finding) -> dict[str, Any]:
    series, comparison = finding.series, finding.comparison
    remaining = finding.remaining.ratio if finding.remaining and not finding.reference_case else None
    return {
        "benchmark": series.name,
        "case": formatting.format_label(series),
        "metric": "output" if finding.is_of_output else series.metric.name,
        "kind": finding.kind,
        "before": finding.before.label if finding.before else None,
        "after": finding.after.label,
        "ratio": round_ratio(comparison.ratio),
        "fixed_in": finding.fixed_in.label if finding.fixed_in else None,
        "status": finding.status or None,
        "remaining": round_ratio(remaining),
        "eased_in": finding.eased_in.label if finding.eased_in else None,
        "interval": [round_ratio(comparison.low), round_ratio(comparison.high)] if comparison.low else None,
        "introduced_in": finding.introduced.label,
        "creep": finding.is_gradual,
        "values": list(finding.values),
        "unit": series.unit,
        "params": series.params,
        "device": finding.device,
        "machine": finding.machine,
        "environment": finding.environment,
        "package": series.library,
        "moved": finding.changed_packages,
        "sibling": finding.reference_case.name if finding.reference_case else None,
        "reason": finding.reason or None,
    }


def describe_builds(history: History, labels: Iterable[str]) -> list[dict[str, str]]:
    """Return the subject and jaxlib version of each build in `labels` that is a commit or a wheel."""
    builds = []
    for label in labels:
        if "overlay" in (installation := history.result_set.installations.get(label, {})):
            subject, jaxlib = installation["overlay"]["subject"], installation["packages"].get("jaxlib", "")
            builds.append({"build": label, "subject": subject, "jaxlib": jaxlib})
    return builds


@dataclass(frozen=True)
class Report:
    title: str
    result: AnalysisResult
    extra: dict[str, Any] = field(default_factory=dict)  # more keys for the JSON output
    changed_packages: dict[str, tuple[str, str]] = field(default_factory=dict)  # in a report of two builds
    builds: list[dict[str, str]] = field(default_factory=list)  # from `describe_builds`
    newest: str = ""  # if set, the report is brief and ends at this release
    is_upgrade: bool = False
    lists_all_inconclusive: bool = False
    is_summary: bool = False  # below the table of `asv compare`, which has every row

    @cached_property
    def sections(self) -> list[Section]:
        if self.newest:
            return sections.create_brief_sections(self.result.findings, self.newest, self.is_upgrade)
        return sections.create_full_sections(self.result.findings)

    @cached_property
    def listed_inconclusive(self) -> list[Finding]:
        """The inconclusive comparisons that fit in the report, possible large regressions first."""
        inconclusive = sorted(self.result.inconclusive, key=lambda finding: not finding.may_contain_large_regression)
        free_row_count = sections.MAX_ROW_COUNT + 2 - sum(len(section.rows) for section in self.sections)
        limit = min(free_row_count, MAX_INCONCLUSIVE_COUNT) if self.newest else MAX_INCONCLUSIVE_COUNT
        return inconclusive if self.lists_all_inconclusive else inconclusive[:limit]

    @property
    def unlisted_rows_hint(self) -> str:
        if self.is_summary:
            return ""
        listed_count = sum(len(section.rows) for section in self.sections) + len(self.listed_inconclusive)
        unlisted_count = len(self.result.findings) + len(self.result.inconclusive) - listed_count
        option, rows = "--all" if self.newest else "--format json", formatting.format_count(unlisted_count, "more row")
        return f"Add {option} for {rows}." if unlisted_count else ""

    def list_row_details(self, section: Section, row: Event) -> list[str]:
        """Return the details that `row` shows after its main finding."""
        details = []
        if section.shows_release and not row.main_finding.reference_case:
            details.append(f"came {formatting.format_release_range(row.main_finding)}")
        if other_case_count := len({finding.series.case for finding in row.findings}) - 1:
            details.append(f"with {formatting.format_count(other_case_count, 'other case')}")
        return details

    def format_changed_libraries(self, section: Section) -> str:
        """Return the library changes of `section` if all its findings share them, else an empty string."""
        changes = (row.main_finding for row in section.rows if not row.main_finding.reference_case)
        texts = {formatting.format_package_changes(finding.changed_packages) for finding in changes}
        return texts.pop() if len(texts) == 1 and not self.changed_packages and not section.shows_release else ""

    def list_notes(self, finding: Finding) -> list[str]:
        notes = [formatting.format_resolution(finding), formatting.format_cause(finding)]
        if len({f.environment for f in self.result.findings}) > 1:
            notes.append(f"in {finding.environment}")
        return [note for note in notes if note]

    def format_as(self, output_format: OutputFormat) -> str:
        if output_format is OutputFormat.json:
            document = {
                "findings": [serialize_finding(finding) for finding in self.result.findings],
                "undecided": [serialize_finding(finding) for finding in self.result.inconclusive],
                "overruled": [series.name for series in self.result.superseded_series],
            }
            builds = {"builds": self.builds} if self.builds else {}
            return json.dumps({**document, **builds, **self.extra}, indent=1)
        return render_template(f"findings.{'md' if output_format is OutputFormat.markdown else 'txt'}", report=self)
