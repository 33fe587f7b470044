"""The data model of the dashboard's pages."""

# ruff: noqa: B019  (a `Site` lives until the command exits, so its method caches leak nothing)

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from statistics import median
from typing import Any

from asv_jax.analysis import events
from asv_jax.analysis.clearance import Status
from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.events import Event
from asv_jax.analysis.history import AnalysisResult, Finding, History
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.reporting import charts
from asv_jax.reporting.dashboard import headlines, names
from asv_jax.reporting.dashboard.notes import Note
from asv_jax.suites.series import Series


class Site:
    def __init__(
        self,
        results: dict[History, AnalysisResult],
        machines: dict[str, dict[str, Any]],
        notes: list[Note],
        catalogue: Catalogue | None = None,
    ) -> None:
        """If `catalogue` is given, chart axes also include the releases that were not measured."""
        self.histories = sorted(results, key=lambda h: (-len(h.releases), -len(h.analyses), h.machine, h.environment))
        self.results = {history: results[history] for history in self.histories}
        self.machines, self.notes, self._catalogue = machines, notes, catalogue
        self.releases = sorted({release for history in self.histories for release in history.releases})
        self._merged_result = AnalysisResult.merge_results(list(self.results.values()))
        self.findings = self._merged_result.findings
        self.inconclusive = [finding for result in self.results.values() for finding in result.inconclusive]
        self._history_by_key = {(history.machine, history.environment): history for history in self.histories}

    @cached_property
    def status(self) -> Status:
        """The status of the findings that are open in the newest releases."""
        return replace(self._merged_result, findings=[finding for finding in self.findings if finding.is_open]).status

    def get_machine_label(self, source: History | Finding) -> str:
        """Return the machine's name, and the environment's if the machine has several."""
        has_several_environments = sum(history.machine == source.machine for history in self.histories) > 1
        return f"{source.machine}, {source.environment}" if has_several_environments else source.machine

    def get_history(self, finding: Finding) -> History:
        return self._history_by_key[finding.machine, finding.environment]

    @cache
    def get_axis(self, history: History) -> list[str]:
        releases = self._catalogue.releases if self._catalogue else []
        between = (release for release in releases if history.releases[0] < release < history.releases[-1])
        return [release.label for release in sorted({*history.releases, *between})]

    def find_notes(self, findings: list[Finding]) -> list[Note]:
        return [note for note in self.notes if any(map(note.matches_finding, findings))]

    @cache
    def _get_trend_chart(self, history: History, series: Series, reference_case: Series | None) -> charts.Chart:
        analysis = history.get_analysis(series)
        reference = history.get_analysis(reference_case) if reference_case else None
        line = charts.create_cliff_line("", analysis, reference) if reference else charts.create_line("", analysis)
        return charts.Chart([line], self.get_axis(history), charts.TREND_HEIGHT_PIXELS)

    def render_trend(self, finding: Finding) -> str:
        chart = self._get_trend_chart(self.get_history(finding), finding.series, finding.reference_case)
        return chart.render_trend(finding.after.label)

    def get_finding_url(self, finding: Finding, *, selects_case: bool = True) -> str:
        """Return the URL of the finding's chart or, without `selects_case`, of all the workload's cases."""
        chart = "cliff" if finding.reference_case else ""
        return self.get_series_url(self.get_history(finding), finding.series, chart, selects_case)

    def get_series_url(self, history: History, series: Series, chart: str = "", selects_case: bool = True) -> str:
        """Return the URL of a chart. It names the machine only if it is not the workload page's default."""
        machine_label = "" if history is self._default_histories[series.workload] else self.get_machine_label(history)
        return names.format_url(series, chart, machine_label, selects_case)

    @cached_property
    def _default_histories(self) -> dict[str, History]:
        return {
            analysis.series.workload: history for history in reversed(self.histories) for analysis in history.analyses
        }

    @cached_property
    def _series_by_benchmark(self) -> dict[tuple[History, str, str], list[Series]]:
        by_benchmark: dict[tuple[History, str, str], list[Series]] = {}
        for history in self.histories:
            for series in (analysis.series for analysis in history.analyses):
                by_benchmark.setdefault((history, series.benchmark["name"], series.device), []).append(series)
        return by_benchmark

    def _get_recorded_cases(self, event: Event) -> list[Series]:
        history, series = self.get_history(event.main_finding), event.main_finding.series
        return self._series_by_benchmark.get((history, series.benchmark["name"], series.device), [series])

    @cache
    def get_headline(self, event: Event) -> str:
        return headlines.format_headline(event, self._get_recorded_cases(event))

    def list_unnamed_cases(self, event: Event) -> list[str]:
        """Return the cases other than the main finding's, if there are too many for the headline to name."""
        recorded, affected = self._get_recorded_cases(event), [finding.series for finding in event.findings]
        is_counted = headlines.describe_cases(affected, recorded) == headlines.format_case_count(affected, recorded)
        return [names.format_case(series, names.find_axes(recorded)) for series in affected[1:]] if is_counted else []

    @cached_property
    def events(self) -> list[Event]:
        """All events, most important first. Those that a denser history locates more precisely come last."""
        spans: dict[tuple[str, ...], set[tuple[BuildSpec, BuildSpec]]] = {}
        for finding in self.findings:
            if finding.before:
                spans.setdefault(_get_symptom_key(finding), set()).add((finding.before, finding.after))

        def has_narrower_duplicate(event: Event) -> bool:
            start, end = event.main_finding.before, event.main_finding.after
            others = spans.get(_get_symptom_key(event.main_finding), set()) - {(start, end)}
            return start is not None and any(not (before < start or end < after) for before, after in others)

        return sorted(events.group_findings(self.findings, events.get_headline_key), key=has_narrower_duplicate)

    def get_tags(self, finding: Finding) -> dict[str, str]:
        """Return the tags that the page's filters match against."""
        status = "better" if finding.kind == "improvement" else "open" if finding.is_open else "fixed"
        tags = {"metric": finding.series.metric.name, "device": finding.device, "status": status}
        return tags | {"on": self.get_history_id(self.get_history(finding)), "for": finding.series.user_kind or "-"}

    def get_history_id(self, history: History) -> str:
        """Return a short ID that replaces the machine label in tags, to keep pages small."""
        return str(self.histories.index(history))

    def list_filter_options(self, findings: Iterable[Finding], name: str) -> list[str]:
        return sorted({self.get_tags(finding)[name] for finding in findings} - {"-"})

    def summarize_noise(self, history: History) -> dict[str, float]:
        """Return the median and 90th percentile of the relative half-widths of run times' confidence intervals."""
        run_analyses = [analysis for analysis in history.judged_analyses if analysis.series.metric.name == "run"]
        estimates = (estimate for analysis in run_analyses for estimate in analysis.estimates.by_build.values())
        half_widths = sorted(
            estimate.high / estimate.value - 1 for estimate in estimates if estimate.value > 0 and estimate.interval
        )
        return {"typical": median(half_widths), "high": half_widths[len(half_widths) * 9 // 10]} if half_widths else {}

    def compare_in_release(self, finding: Finding, release: BuildSpec) -> Comparison | None:
        """Compare `release` with the last good release of `finding`. Return None if `release` is not affected."""
        history = self.get_history(finding)
        if not finding.affects_release(release) or not finding.before or release not in history.releases:
            return None
        analysis, good, build = history.get_analysis(finding.series), finding.before.label, release.label
        if finding.kind != "regression" or release == finding.after:
            return finding.comparison
        if build not in analysis.rounds:
            return None
        comparison = analysis.compare_builds(good, build)
        if comparison.verdict == "disconnected":  # no ratio exists, so approximate it from the confirmed changes
            comparison = Comparison("worse", signed_log_ratio=analysis.sum_confirmed_changes(good, build))
        if finding.is_open and release == finding.newest and comparison.signed_log_ratio > 0:
            return comparison
        return comparison if comparison.signed_log_ratio >= analysis.get_equivalence_margin(good, build) else None

    def find_worst_in_release(self, event: Event, release: BuildSpec) -> tuple[Finding, Comparison] | None:
        pairs = ((finding, self.compare_in_release(finding, release)) for finding in event.findings)
        affected = [(finding, comparison) for finding, comparison in pairs if comparison]
        return max(affected, key=lambda pair: pair[1].signed_log_ratio, default=None)


def _get_symptom_key(finding: Finding) -> tuple[str, ...]:
    return finding.series.workload, finding.series.metric.name, finding.series.library, finding.kind, finding.device
