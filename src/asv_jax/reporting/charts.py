"""Charts of values over releases, as SVG that needs no script. Used by the dashboard, `track` and `explain`.

Horizontal positions are percentages, so that a chart fills any width and its text keeps its size.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import groupby, pairwise
from math import ceil, floor, inf, log, log10
from pathlib import Path

from asv_jax.analysis import cliffs
from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import ChangePoint, SeriesAnalysis
from asv_jax.reporting import formatting
from asv_jax.suites import metrics
from asv_jax.system.files import write_atomically

STYLE_PATH = Path(__file__).with_name("chart.css")
MAX_LINE_COUNT = 4  # chart.css defines this many distinct colours and dash patterns
MARKS = {True: "▲", False: "▼"}  # keyed by whether the value increased
MIN_AXIS_RATIO = 2.0  # the y axis spans at least a doubling, so that noise looks small
AXIS_PADDING_RATIO = 1.25
MAX_TICK_COUNT, MAX_LABEL_COUNT = 4, 21  # so that labels do not overlap on a phone
MAX_DOTTED_BUILD_COUNT = 14  # with up to this many builds, each has a dot and a label
LINE_START_PRIORITY = 0.01  # label priority of a line's first point, below that of any confirmed change
LABEL_HEIGHT_PIXELS = 44  # below the plot
TREND_HEIGHT_PIXELS = 20


@dataclass(frozen=True)
class Point:
    value: float
    low: float
    high: float
    change: float = 0.0  # log ratio of the confirmed change that ends here
    is_disconnected: bool = False  # from the previous point, so the difference may be due to the machine
    remark: str = ""


@dataclass(frozen=True)
class Line:
    label: str
    unit: str
    points: dict[str, Point]  # by build
    failures: dict[str, str]
    min_value: float  # a log axis cannot show zero, so smaller values are drawn here

    def get_label_priority(self, previous: str, build: str) -> float:
        """Return infinity where a failure starts or ends at `build`, and otherwise the size of its change."""
        if (build in self.failures) != (previous in self.failures):
            return inf
        if not (point := self.points.get(build)):
            return 0.0
        return max(abs(point.change), LINE_START_PRIORITY if previous not in self.points else 0.0)

    def format_tooltip(self, build: str) -> str:
        if build in self.failures:
            return "fails: " + " ".join(self.failures[build].split())
        if not (point := self.points.get(build)):
            return ""
        percent = round(50 * (point.high - point.low) / point.value) if point.value > 0 else 0
        text = formatting.format_quantity(point.value, self.unit) + (f" ±{percent}%" if percent else "")
        return text + " ~" * point.is_disconnected + (f"; {point.remark}" if point.remark else "")


def _get_min_value(analysis: SeriesAnalysis) -> float:
    if analysis.series.metric is metrics.PEAKMEM:
        return metrics.PEAKMEM.noise_floor
    return {"bytes": 1e3, "seconds": 1e-10}.get(analysis.series.unit, 1e-17)


def create_line(label: str, analysis: SeriesAnalysis, changes: Iterable[ChangePoint] | None = None) -> Line:
    changes = analysis.change_points if changes is None else changes
    sizes = {change.after: analysis.worse_direction * change.comparison.signed_log_ratio for change in changes}
    points, previous = {}, None
    for build in analysis.builds:
        if build not in analysis.failures and (estimate := analysis.estimates.by_build.get(build)):
            is_disconnected = previous is not None and not analysis.estimates.are_connected(previous, build)
            remark = formatting.format_modes(estimate, analysis.series.unit)
            low, high = estimate.interval or (estimate.value, estimate.value)
            points[build] = Point(estimate.value, low, high, sizes.get(build, 0.0), is_disconnected, remark)
            previous = build
    failures = {build: analysis.get_result(build).reason for build in analysis.failures}
    return Line(label, analysis.series.unit, points, failures, _get_min_value(analysis))


def create_cliff_line(label: str, slow: SeriesAnalysis, fast: SeriesAnalysis) -> Line:
    points = {
        build: Point(comparison.ratio, comparison.low or comparison.ratio, comparison.high or comparison.ratio)
        for build, comparison in cliffs.compute_ratios(slow, fast).items()
        if comparison.ratio
    }
    return Line(label, "ratio", points, {}, 1e-9)


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return the most closely spaced round numbers in [low, high], at most `MAX_TICK_COUNT` of them."""
    powers = range(floor(log10(low)), ceil(log10(high)) + 1)
    for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [digit * 10.0**power for power in powers for digit in digits if low <= digit * 10.0**power <= high]
        if len(ticks) <= MAX_TICK_COUNT:
            break
    return ticks[:: ceil(len(ticks) / MAX_TICK_COUNT) or 1]


def _format_path(pairs: Iterable[tuple[int, int]]) -> str:
    return "M" + " ".join(f"{x} {y}" for x, y in pairs)


@dataclass(frozen=True)
class Chart:
    lines: list[Line]  # of one unit
    builds: list[str]
    height: int = 120

    @cached_property
    def _value_range(self) -> tuple[float, float]:
        values = [max(point.value, line.min_value) for line in self.lines for point in line.points.values()] or [1.0]
        low, high = min(values), max(values)
        padding = AXIS_PADDING_RATIO * max(MIN_AXIS_RATIO * low / high, 1) ** 0.5 * (high / low) ** 0.08
        return low / padding, high * padding

    def _to_y(self, value: float, min_value: float = 0.0) -> int:
        low, high = self._value_range
        return round(self.height * min(max(log(high / max(value, min_value)) / log(high / low), 0), 1))

    def _to_x(self, index: int) -> str:
        return f"{100 * (index + 0.5) / len(self.builds):.3g}%"

    def _iterate_segments(self, line: Line) -> Iterator[list[tuple[int, Point]]]:
        """Yield runs of consecutive measured builds, so that no line crosses a failure or a gap."""
        indexed_points = ((index, line.points.get(build)) for index, build in enumerate(self.builds))
        for is_measured, run in groupby(indexed_points, key=lambda pair: pair[1] is not None):
            if is_measured:
                yield [(index, point) for index, point in run if point]

    def _compute_strokes(self, line: Line) -> dict[str, str]:
        """Return path data by CSS class: confidence band, line, disconnected steps ("loose") and dots."""
        strokes = dict.fromkeys(("band", "line", "loose", "dots"), "")
        for segment in self._iterate_segments(line):
            coordinates = [(index, self._to_y(point.value, line.min_value)) for index, point in segment]
            highs = [(index, self._to_y(point.high, line.min_value)) for index, point in segment]
            lows = [(index, self._to_y(point.low, line.min_value)) for index, point in segment]
            if highs != lows:
                strokes["band"] += _format_path([*highs, *reversed(lows)]) + "Z"
            start = 0
            for name, steps in groupby("loose" if point.is_disconnected else "line" for _, point in segment[1:]):
                end = start + len(list(steps))
                strokes[name] += _format_path(coordinates[start : end + 1])
                start = end
            if len(segment) == 1 or len(self.builds) <= MAX_DOTTED_BUILD_COUNT:
                strokes["dots"] += "".join(_format_path([coordinate]) + "h0" for coordinate in coordinates)
        return strokes

    def _format_gap_path(self) -> str:
        attempted = {build for line in self.lines for build in (*line.points, *line.failures)}
        runs = groupby(enumerate(self.builds), key=lambda pair: pair[1] in attempted)
        gaps = (list(run) for was_attempted, run in runs if not was_attempted)
        return "".join(f"M{gap[0][0] - 0.5} 0h{len(gap)}v{self.height}h-{len(gap)}" for gap in gaps)

    def _select_label_indices(self) -> list[int]:
        """Select the newest build, those with the highest priority, the oldest, then others to fill wide gaps."""
        last, gap = len(self.builds) - 1, ceil(len(self.builds) / MAX_LABEL_COUNT)
        priorities = {
            index: max((line.get_label_priority(previous, build) for line in self.lines), default=0.0)
            for index, (previous, build) in enumerate(pairwise(self.builds[:-1]), 1)
        }
        prioritized = sorted(filter(priorities.__getitem__, priorities), key=priorities.__getitem__, reverse=True)
        chosen: list[int] = []

        def add_labels(indices: Iterable[int], min_distance: int) -> None:
            for index in indices:
                if all(abs(index - other) >= min_distance for other in chosen):
                    chosen.append(index)

        add_labels([last, *prioritized, 0], gap)
        add_labels(range(last), 1 if len(self.builds) <= MAX_DOTTED_BUILD_COUNT else 3 * gap)
        return sorted(chosen)

    def _render_marks(self, line: Line) -> Iterator[str]:
        for index, build in enumerate(self.builds):
            if build in line.failures:
                yield f'<text class="fail" x="{self._to_x(index)}" y="12">✕</text>'
            elif (point := line.points.get(build)) and point.change:
                top = self._to_y(point.value, line.min_value) - 5
                yield f'<text x="{self._to_x(index)}" y="{top}">{MARKS[point.change > 0]}</text>'

    def _render_paths(self, strokes: dict[str, str]) -> str:
        return "".join(f'<path class="{name}" d="{path}"/>' for name, path in strokes.items() if path)

    @property
    def _scaling_attributes(self) -> str:
        """The attributes of an SVG element whose x coordinate is the build index."""
        return f'viewBox="-.5 0 {len(self.builds)} {self.height}" preserveAspectRatio="none"'

    def render_svg(self) -> str:
        tick_values = _compute_ticks(*self._value_range)
        ticks = [(self._to_y(tick), formatting.format_quantity(tick, self.lines[0].unit)) for tick in tick_values]
        grid = "".join(f"M-.5 {y}h{len(self.builds)}" for y, _ in ticks)
        content = self._render_paths({"gap": self._format_gap_path(), "grid": grid})
        for index, line in enumerate(self.lines):
            content += f'<g class="c{index}">{self._render_paths(self._compute_strokes(line))}</g>'
        x_labels = (
            f'<text x="{self._to_x(index)}" y="{self.height + 10}">{escape(self.builds[index])}</text>'
            for index in self._select_label_indices()
        )
        parts = [
            f'<svg height="{self.height}" {self._scaling_attributes}>{content}</svg>',
            '<g class="y">' + "".join(f'<text x="-5" y="{y + 4}">{text}</text>' for y, text in ticks) + "</g>",
            f'<g class="x">{"".join(x_labels)}</g>',
            *(f'<g class="marks c{i}">{"".join(self._render_marks(line))}</g>' for i, line in enumerate(self.lines)),
        ]
        return f'<svg class="plot" height="{self.height + LABEL_HEIGHT_PIXELS}">{"".join(parts)}</svg>'

    def format_tooltips(self) -> str:
        """Return tab-separated tooltips, with a row per build and a column per line."""
        return "\n".join("\t".join(line.format_tooltip(build) for line in self.lines) for build in self.builds)

    @cached_property
    def _outline(self) -> str:
        (line,) = self.lines
        segments = self._iterate_segments(line)
        runs = ([(index, self._to_y(point.value, line.min_value)) for index, point in run] for run in segments)
        return "".join(_format_path(_simplify_path(run)) + "h0" for run in runs)

    def render_trend(self, build: str) -> str:
        """Render the line without axes, with a vertical marker at `build`."""
        paths = f'<path d="M{self.builds.index(build)} 0v{self.height}"/><path d="{self._outline}"/>'
        return f'<svg class="trend" {self._scaling_attributes}>{paths}</svg>'


def _simplify_path(coordinates: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return `coordinates` without the interior points of horizontal segments."""
    triples = zip(coordinates, coordinates[1:], coordinates[2:], strict=False)
    inner = (b for a, b, c in triples if not a[1] == b[1] == c[1])
    return [coordinates[0], *inner, *coordinates[1:][-1:]]


def render_svg_file(panels: dict[str, Chart], width: int = 860) -> str:
    """Render a standalone SVG file, with each chart of `panels` below its title."""
    parts, top = [], 0
    for title, chart in panels.items():
        parts.append(f'<text class="title" x="12" y="{top + 24}">{escape(title)}</text>')
        parts.append(f'<svg x="70" y="{top + 44}" width="{width - 90}" overflow="visible">{chart.render_svg()}</svg>')
        top += 44 + chart.height + max(LABEL_HEIGHT_PIXELS, 5 * max(map(len, chart.builds)))
        for index, line in enumerate(chart.lines):
            top += 16
            parts.append(f'<g class="c{index}"><path class="line" d="M70 {top - 4}h26"/></g>')
            parts.append(f'<text x="102" y="{top}">{escape(line.label)}</text>')
    legend = (
        "Bands are 95% intervals, ▲ and ▼ confirmed changes, and ✕ failures. Dotted steps were not measured together."
    )
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="{width}" height="{top + 34}" color="#222">'
    style = STYLE_PATH.read_text(encoding="utf-8")
    background = f'<style>{style}</style><rect width="100%" height="100%" fill="white"/>'
    return f'{frame}{background}{"".join(parts)}<text x="70" y="{top + 22}">{legend}</text></svg>\n'


def save_chart(path: Path, name: str, analyses: Iterable[SeriesAnalysis], history: History | None = None) -> None:
    """Write a panel per metric to `path`, each with its first `MAX_LINE_COUNT` analyses.

    If `history` is given, each variation is marked with its change from its baseline build.
    """
    panels: dict[str, Chart] = {}
    for analysis in analyses:
        chart = panels.setdefault(f"{name}: {analysis.series.metric.title.lower()}", Chart([], analysis.builds, 200))
        if len(chart.lines) < MAX_LINE_COUNT:
            changes = None
            if history:
                by_sequence = (sequence.get_analysis(analysis.series) for sequence in history.comparison_sequences)
                changes = [change for entry in by_sequence for change in entry.change_points]
            chart.lines.append(create_line(formatting.format_label(analysis.series), analysis, changes))
    write_atomically(path, render_svg_file(panels))
