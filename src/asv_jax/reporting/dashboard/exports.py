"""The site's data files: downloads and the search index."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.spec import BuildSpec
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard import names
from asv_jax.reporting.dashboard.model import Site
from asv_jax.reporting.dashboard.workloads import Workload


def _escape_formula(cell: Any) -> Any:
    """Escape text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _format_csv(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def format_findings_csv(rows: list[dict[str, Any]]) -> str:
    """Format `rows` as CSV, with lists and dictionaries encoded as JSON."""
    cells = ([json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in row.values()] for row in rows)
    return _format_csv([list(rows[0]), *cells] if rows else [])


def format_findings_json(rows: list[dict[str, Any]]) -> str:
    return '{"findings":[\n' + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) + "\n]}\n"


def list_values(analysis: SeriesAnalysis, releases: list[BuildSpec]) -> list[float | str | None]:
    results = (analysis.get_result(release.label) for release in releases)
    return ["failed" if result.state == "failed" else result.value for result in results]


def format_results_csv(site: Site) -> str:
    header = ["machine", "environment", "benchmark", "unit", *(release.name for release in site.releases)]
    rows = []
    for history in site.histories:
        for analysis in history.analyses:
            series, values = analysis.series, list_values(analysis, site.releases)
            rows.append([history.machine, history.environment, series.name, series.unit, *values])
    return _format_csv([header, *rows])


def create_search_index(site: Site, workloads: list[Workload]) -> list[list[str]]:
    """Return entries of the form [label, URL, extra keywords]."""
    index = [[w.title, w.page, f"{w.name} {names.get_description(w.series)}"] for w in workloads]
    index += [[f"Release {r.label}", f"releases/{r.label}.html", f"jax-{r.name}"] for r in reversed(site.releases)]
    cases: dict[str, str] = {}
    for workload in workloads:
        for history, analysis in workload.analyses:
            series = analysis.series
            if workload.axes and series.metric.name == "run":
                cases.setdefault(formatting.format_label(series), site.get_series_url(history, series))
    return index + [[label, link, ""] for label, link in cases.items()]
