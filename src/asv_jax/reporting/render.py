"""Renders the text and Markdown templates."""

__lazy_modules__ = ["tabulate"]  # it is slow to import, and a report has no table

import re
from typing import Any

import jinja2
from tabulate import tabulate

from asv_jax.reporting import formatting


def _replace_control_characters(value: object) -> object:
    """Replace control characters with spaces, so that users' text cannot inject terminal escape sequences."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", value) if isinstance(value, str) else value


def _escape_markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~@#$])", r"\\\1", " ".join(str(text).split()))


def _format_code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _format_table(rows: list[list[str]], markdown: bool) -> str:
    cells = [[_escape_markdown(cell) for cell in row] for row in rows] if markdown else rows
    return tabulate(cells, "firstrow", "github" if markdown else "simple", disable_numparse=True)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("asv_jax.reporting"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_replace_control_characters,
)
_ENVIRONMENT.globals["formatting"] = formatting
_ENVIRONMENT.filters.update(md=_escape_markdown, table=_format_table, fenced=_format_code_block)


def render_template(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(context).rstrip()
