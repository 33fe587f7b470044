"""Titles, labels and URLs of the site."""

import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import urlencode

from asv_jax.builds.base import compute_digest
from asv_jax.suites.series import Series

RESERVED_URL_KEYS = ("chart", "metric", "on", "open", "q")  # URL fragment keys that the site itself uses


def get_title(series: Series) -> str:
    """Return the first line of the workload's docstring if that is a short heading, else the workload's name."""
    first_line = str(series.benchmark_metadata.get("about", "")).partition("\n")[0]
    is_archived = "set_aside" in series.benchmark_metadata
    is_heading = 0 < len(first_line) <= 60 and not first_line.endswith(".") and not is_archived
    # A benchmark without an owner is a function, which is its own workload.
    if not series.benchmark_metadata.get("owner") and series.benchmark.get("pretty_name"):
        return str(series.benchmark["pretty_name"])
    return first_line.replace("`", "") if is_heading else series.workload


def get_description(series: Series) -> str:
    text = str(series.benchmark_metadata.get("about", ""))
    return text if get_title(series) == series.workload else text.partition("\n")[2].strip()


def get_inline_title(series: Series) -> str:
    name = get_title(series)
    return name[0].lower() + name[1:] if name != series.workload and name[1:2].islower() else name


@cache
def get_page_path(workload: str) -> str:
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", workload)[:100]
    return f"workloads/{slug if slug == workload else f'{slug}-{compute_digest(workload, length=6)}'}.html"


def get_panel_key(series: Series) -> str:
    """Return the key of the panel that shows `series`. A plain asv class can have several methods per metric."""
    return series.metric.name if series.is_workload else series.method


def find_axes(series: list[Series]) -> dict[str, list[str]]:
    """Return the values of each parameter that has more than one."""
    values: dict[str, dict[str, None]] = {}
    for entry in sorted(series, key=lambda entry: entry.index):
        for name, value in entry.params.items():
            values.setdefault(name, {})[value] = None
    return {name: list(distinct) for name, distinct in values.items() if len(distinct) > 1}


def format_parameter(axis: str, value: str) -> str:
    """Return `value`, prefixed with `axis` if it is numeric and would be ambiguous alone."""
    return f"{axis} {value}" if value[:1].isdigit() else value


def format_case(series: Series, axes: Iterable[str]) -> str:
    return ", ".join(format_parameter(axis, series.params[axis]) for axis in axes if axis in series.params)


def get_filter_name(axis: str) -> str:
    return f"{axis}_" if axis in RESERVED_URL_KEYS else axis


@cache
def format_url(series: Series, chart: str = "", machine_label: str = "", selects_case: bool = True) -> str:
    filters = {get_filter_name(axis): value for axis, value in series.params.items() if selects_case}
    filters |= {"on": machine_label} if machine_label else {}
    return f"{get_page_path(series.workload)}#{urlencode({'chart': chart or get_panel_key(series), **filters})}"
