"""The data model of a workload's page and of its row in the heat map."""

from dataclasses import dataclass, field
from functools import cached_property
from math import exp

from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.reporting import charts, formatting
from asv_jax.reporting.dashboard import names
from asv_jax.reporting.dashboard.model import Site
from asv_jax.suites.series import Series

# "" is the position of any other panel.
PANEL_ORDER = ["run", "cliff", "compile", "", "planned_memory", "peakmem", "allocated", "error"]
HEAT_STEPS = (1.1, 2, 5, 20)  # the slowdown ratios at which the heat map's colour changes
IMPLICIT_UNITS = ("seconds", "bytes", "ratio", "relative error", "unit", "density", "times")  # omitted from titles
CLIFF_DESCRIPTION = "A case's time over that of a similar case in the same release. From 3x it is called a cliff."


@dataclass(frozen=True)
class Figure:
    chart: charts.Chart
    history: History
    tags: dict[str, str]


@dataclass(frozen=True)
class Panel:
    key: str
    metric: str
    title: str
    description: str
    figures: list[Figure] = field(default_factory=list)


@dataclass(frozen=True)
class Bar:
    series: Series
    label: str
    value: float
    release: str


class Workload:
    def __init__(self, site: Site, analyses: list[tuple[History, SeriesAnalysis]]) -> None:
        self.site, self.analyses = site, analyses
        all_series = [analysis.series for _, analysis in analyses]
        self.series = next((series for series in all_series if series.metric.name == "run"), all_series[0])
        self.name, self.title = self.series.workload, names.get_title(self.series)
        self.page = names.get_page_path(self.name)
        self.histories = list(dict.fromkeys(history for history, _ in analyses))
        self.axes = names.find_axes(all_series)
        self.findings = [finding for finding in site.findings if finding.series.workload == self.name]
        sources = filter(None, (series.benchmark.get("code") for series in all_series))
        self.source_code = "\n\n".join(dict.fromkeys(sources))

    def format_case_label(self, series: Series, without: str = "") -> str:
        return names.format_case(series, [axis for axis in self.axes if axis != without])

    def get_tags(self, history: History, series: Series) -> dict[str, str]:
        params = {names.get_filter_name(axis): value for axis, value in series.params.items() if axis in self.axes}
        return params | ({"on": self.site.get_history_id(history)} if self.histories[1:] else {})

    def get_shared_tags(self, history: History, bars: list[Bar]) -> dict[str, str]:
        first, *others = (self.get_tags(history, bar.series) for bar in bars)
        return {name: value for name, value in first.items() if all(tags.get(name) == value for tags in others)}

    def _create_figure(self, history: History, series: Series, line: charts.Line) -> Figure:
        return Figure(charts.Chart([line], self.site.get_axis(history)), history, self.get_tags(history, series))

    @cached_property
    def panels(self) -> list[Panel]:
        panels: dict[str, Panel] = {}
        for history, analysis in self.analyses:
            series, key = analysis.series, names.get_panel_key(analysis.series)
            label = formatting.format_label(series) if series.kind else self.format_case_label(series) or self.title
            metric = series.metric
            heading = metric.title
            if not series.is_workload and not series.kind:
                heading += f": {series.benchmark.get('pretty_name') or series.method}"
            heading += "" if series.unit in IMPLICIT_UNITS else f" ({series.unit})"
            panel = panels.setdefault(key, Panel(key, metric.name, heading, metric.description))
            panel.figures.append(self._create_figure(history, series, charts.create_line(label, analysis)))
            for reference_case in history.suite.get_reference_cases(series):
                cliff_label = f"{label} ÷ {formatting.format_reference_label(series, reference_case)}"
                line = charts.create_cliff_line(cliff_label, analysis, history.get_analysis(reference_case))
                if line.points:
                    panel = panels.setdefault("cliff", Panel("cliff", metric.name, "Cliffs", CLIFF_DESCRIPTION))
                    panel.figures.append(self._create_figure(history, series, line))
        return sorted(
            panels.values(), key=lambda panel: PANEL_ORDER.index(panel.key if panel.key in PANEL_ORDER else "")
        )

    @cached_property
    def bar_groups(self) -> list[tuple[History, str, list[Bar]]]:
        """Each machine's newest times, fastest first, in groups that differ by stack, device or size."""
        axis = next((name for name in ("stack", "device", *self.axes) if name in self.axes), None)
        groups: dict[tuple[History, str], list[Bar]] = {}
        for history, analysis in self.analyses:
            series = analysis.series
            is_main_timing = series.method == self.series.method and series.metric.name == "run"
            if axis and is_main_timing and analysis.measured_builds:
                newest = analysis.measured_builds[-1]
                if (value := analysis.get_value(newest)) and value > 0:
                    bar = Bar(series, series.params[axis], value, newest)
                    groups.setdefault((history, self.format_case_label(series, without=axis)), []).append(bar)
        return [(*key, sorted(bars, key=lambda bar: bar.value)) for key, bars in groups.items() if len(bars) > 1]

    def list_heat_cells(self, history: History) -> list[tuple[str, str]]:
        """Return a CSS class and a text per release, showing its worst confirmed run-time regression."""
        analyses = (analysis for source, analysis in self.analyses if source is history)
        run_analyses = [analysis for analysis in analyses if analysis.series.metric.name == "run"]
        regressions = [f for f in self.findings if self.site.get_history(f) is history and f.kind == "regression"]
        regressions = [finding for finding in regressions if finding.series.metric.name == "run"]
        cells = []
        for release in history.releases:
            comparisons = list(filter(None, (self.site.compare_in_release(f, release) for f in regressions)))
            if any(release.label in analysis.failures for analysis in run_analyses):
                cells.append(("hx", "✕"))
            elif not any(release.label in analysis.rounds for analysis in run_analyses):
                cells.append(("hn", "·"))
            elif comparisons:
                worst = max(comparisons, key=lambda comparison: comparison.signed_log_ratio)
                step = max(sum(exp(worst.signed_log_ratio) >= bound for bound in HEAT_STEPS), 1)
                cells.append((f"h{step}", formatting.format_number(worst.ratio, 2) if worst.ratio else "▲"))
            else:
                cells.append(("h0", ""))
        return cells


def list_workloads(site: Site) -> list[Workload]:
    analyses: dict[str, list[tuple[History, SeriesAnalysis]]] = {}
    for history in site.histories:
        for analysis in history.analyses:
            analyses.setdefault(analysis.series.workload, []).append((history, analysis))
    order = sorted(analyses, key=lambda name: (not analyses[name][0][1].series.user_kind, name))
    return [Workload(site, analyses[name]) for name in order]
