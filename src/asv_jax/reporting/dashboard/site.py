"""Writes the pages."""

import html
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from asv_jax.analysis import cliffs
from asv_jax.analysis.advice import Advice
from asv_jax.analysis.history import REGRESSION_KINDS
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting import charts, formatting
from asv_jax.reporting.dashboard import exports, guidance, names, verdicts, workloads
from asv_jax.reporting.dashboard.headline_chart import create_headline_chart
from asv_jax.reporting.dashboard.model import Site
from asv_jax.reporting.dashboard.releases import ReleasePage
from asv_jax.reporting.report import serialize_finding
from asv_jax.stats import significance
from asv_jax.suites import metrics

STATIC_DIRECTORY = Path(__file__).with_name("static")


def _format_prose(text: str) -> Markup:
    """Convert `text` to HTML, marking up `code` and references such as jax-ml/jax#25190."""
    safe = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))
    return Markup(re.sub(r"\b([\w-]+/[\w-]+)#(\d+)", r'<a href="https://github.com/\1/issues/\2">\g<0></a>', safe))


def _escape_text(text: str) -> Markup:
    """Escape `text` for element content. Quotes, which are frequent in commands, need no escaping there."""
    return Markup(html.escape(text, quote=False))


def _format_tag_attribute(tags: dict[str, str]) -> Markup:
    """Return the `data-f` attribute, which filters.js reads to hide an element."""
    return Markup(f' data-f="{urlencode(tags, safe=",")}"'.replace("&", ";"))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("asv_jax.reporting.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(formatting=formatting, names=names, advice=advice_view, metrics=metrics)
_ENVIRONMENT.globals.update(familywise_alpha=significance.FAMILYWISE_ALPHA, cliff=cliffs.CLIFF_START_RATIO)
_ENVIRONMENT.globals.update(heat_steps=workloads.HEAT_STEPS)
_ENVIRONMENT.filters.update(prose=_format_prose, text=_escape_text, tagged=_format_tag_attribute)


def _format_data_script(**values: Any) -> str:
    """Return `values` as JavaScript constants, since a file:// page cannot fetch. Escapes "<" against injection."""
    compact = {name: json.dumps(value, separators=(",", ":")).replace("<", r"\u003c") for name, value in values.items()}
    return "".join(f"const {name} = {text};\n" for name, text in compact.items())


def _read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def _read_stylesheet() -> str:
    return _read_static_file("style.css") + charts.STYLE_PATH.read_text(encoding="utf-8")


def _render_page(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(context) + "\n"


def render_single_page(site: Site, title: str, advices: list[Advice]) -> str:
    """Render the advice, findings and charts of one user file as a self-contained page."""
    data = guidance.serialize_advices({site.get_machine_label(site.histories[0]): {"": advices}} if advices else {})
    sources = map(_read_static_file, ("page.js", "filters.js", "charts.js", "advice.js"))
    script = _format_data_script(ADVICE=data) + "".join(sources)
    context = {"site": site, "workloads": workloads.list_workloads(site), "default_advice": next(iter(advices), None)}
    return _render_page("single.html", title=title, style=_read_stylesheet(), script=script, **context)


def write_site(site: Site, archived_site: Site, conditions: dict[str, str], output_directory: Path) -> None:
    """Write all files. The edited or renamed workloads in `archived_site` get pages, but are not counted."""

    def write_file(name: str, text: str) -> None:
        (output_directory / name).parent.mkdir(exist_ok=True)
        (output_directory / name).write_text(text, encoding="utf-8")

    def write_page(name: str, template: str, **context: Any) -> None:
        write_file(name, _render_page(template, site=site, root="../" * name.count("/"), path=name, **context))

    current, archived = workloads.list_workloads(site), workloads.list_workloads(archived_site)
    advices = guidance.compute_site_advice(site)
    cpu, gpu = create_headline_chart(site, "cpu"), create_headline_chart(site, "gpu")
    if cpu:  # for the README
        title = f"segment_sum of {cpu.size:,} values on a CPU"
        write_file("site/headline.svg", charts.render_svg_file({title: cpu.chart}, 760))
    harmful_events = [event for event in site.events if event.main_finding.kind in REGRESSION_KINDS]
    write_page(
        "index.html",
        "overview.html",
        default_advice=guidance.select_default_advice(advices),
        open_events=[event for event in harmful_events if event.main_finding.is_open],
        fixed=[event for event in harmful_events if not event.main_finding.is_open],
        cliffs=[event for event in site.events if event.main_finding.reference_case and event.main_finding.is_open],
        workloads=current,
        archived=archived,
        cpu=cpu,
        gpu=gpu,
    )
    write_page("compare.html", "compare.html")
    write_page("machines.html", "machines.html", conditions=conditions)
    for workload in (*current, *archived):
        write_page(workload.page, "workload.html", workload=workload)
    for release in site.releases:
        write_page(f"releases/{release.label}.html", "release.html", page=ReleasePage(site, release))

    rows = [serialize_finding(finding) for finding in site.findings]
    write_file("site/findings.json", exports.format_findings_json(rows))
    write_file("site/findings.csv", exports.format_findings_csv(rows))
    write_file("site/results.csv", exports.format_results_csv(site))
    write_file("site/index.js", _format_data_script(SEARCH=exports.create_search_index(site, current)))
    write_file("site/guidance.js", _format_data_script(ADVICE=guidance.serialize_advices(advices)))
    codes = {code: verdict for verdict, code in verdicts.CODES.items()}
    histories = [verdicts.serialize_history(site, history) for history in site.histories]
    write_file("site/verdicts.js", _format_data_script(CODES=codes, HISTORIES=histories))
    write_file("site/style.css", _read_stylesheet())
    for file in STATIC_DIRECTORY.glob("*.js"):
        write_file(f"site/{file.name}", _read_static_file(file.name))
