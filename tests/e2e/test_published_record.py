"""The committed site, checked against what `asv-jax report --format json` says of the committed results."""

import csv
import json
import re
import shlex
from collections import Counter
from urllib.parse import parse_qs

import pytest
from support import CATALOGUE, ROOT, run_command

from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard import names
from asv_jax.storage.store import ResultStore

HTML = ROOT / "html"
RELEASE_INDICES = {release.label: index for index, release in enumerate(CATALOGUE.releases)}
READ_EVENTS_SCRIPT = """events => events.map(e => ({
    badge: e.querySelector('.tag').textContent,
    headline: e.querySelector('h3')?.textContent,
    text: e.querySelector('p')?.textContent,
    link: e.querySelector('a').getAttribute('href'),
    command: e.querySelector('kbd')?.textContent,
}))"""


@pytest.fixture(scope="module")
def store():
    return ResultStore(ROOT / "machines")


@pytest.fixture(scope="module")
def findings(store):
    reports = (
        run_command(ROOT, "asv-jax", "report", "-m", name, "--format=json", code=None) for name in store.machines
    )
    return [finding for report in reports for finding in json.loads(report.stdout)["findings"]]


def get_workload_page(finding, store):
    return names.get_page_path(store.suite.series[finding["benchmark"]].workload)


def affects_release(finding, release):
    is_fixed = finding["fixed_in"] and RELEASE_INDICES[finding["fixed_in"]] <= RELEASE_INDICES[release]
    return RELEASE_INDICES[finding["after"]] <= RELEASE_INDICES[release] and not is_fixed


def format_ratio(finding):
    return formatting.format_factor(finding["values"][1] / finding["values"][0]) if finding["ratio"] else ""


def test_the_downloads_match_the_report(findings):
    downloaded = json.loads((HTML / "site/findings.json").read_text())["findings"]
    assert Counter(map(json.dumps, downloaded)) == Counter(map(json.dumps, findings))
    rows = list(csv.DictReader((HTML / "site/findings.csv").read_text().splitlines()))
    assert [json.loads(row["values"]) for row in rows] == [finding["values"] for finding in downloaded]
    table = csv.DictReader((HTML / "site/results.csv").read_text().splitlines())
    rows_by_series = {(row["machine"], row["benchmark"]): row for row in table}
    for finding in (finding for finding in findings if finding["kind"] in ("regression", "improvement")):
        row = rows_by_series[finding["machine"], finding["benchmark"]]
        assert [float(row[f"v{finding[end]}"]) for end in ("before", "after")] == finding["values"]


def test_each_workload_page_shows_exactly_its_findings(findings, store, page):
    for path in sorted(HTML.glob("workloads/*.html")):
        own_findings = [
            finding for finding in findings if get_workload_page(finding, store) == f"workloads/{path.name}"
        ]
        page.goto(path.as_uri())
        listed = page.locator("#findings .event").evaluate_all(READ_EVENTS_SCRIPT)
        assert len(listed) == len(own_findings), path.name
        for finding in own_findings:
            resolved_in = finding["fixed_in"] or finding["eased_in"] or ""
            assert any(
                all(part in one["text"] for part in (format_ratio(finding), finding["after"], resolved_in))
                for one in listed
            )
        marks = "".join(page.locator(".marks").all_text_contents())
        changes = [finding["values"] for finding in own_findings if finding["kind"] in ("regression", "improvement")]
        assert (marks.count("▲"), marks.count("▼")) == (sum(a < b for a, b in changes), sum(a > b for a, b in changes))


def test_each_headline_matches_its_main_finding(findings, store, page):
    for path in (HTML / "index.html", *sorted(HTML.glob("releases/*.html"))):
        page.goto(path.as_uri())
        for event in page.locator(".event:has(kbd)").evaluate_all(READ_EVENTS_SCRIPT):
            name, *releases = (word.removeprefix("v") for word in shlex.split(event["command"])[2:])
            named = [f for f in findings if f["benchmark"] == name and f["after"] == releases[-1]]
            named = [
                f for f in named if (f["kind"] == "cliff") == (len(releases) == 1) and format_ratio(f) in event["text"]
            ]
            assert named, event
            main_finding = named[0]
            assert event["text"].removeprefix("Most affected is ").startswith(main_finding["case"])
            if main_finding["kind"] != "cliff":
                assert (main_finding["fixed_in"] or "") in event["headline"]
                assert ("here" in event["badge"]) or ("✓" in event["badge"]) == bool(main_finding["fixed_in"])
            if main_finding["kind"] == "regression" and main_finding["ratio"]:
                sizes = re.search(r"became (\S+)x(?: to (\S+)x)?", event["headline"]).groups()
                sizes = [float(size.replace(",", "")) for size in sizes if size]
                assert sizes[0] <= float(format_ratio(main_finding)[:-1].replace(",", "")) <= sizes[-1]


def test_the_overview_lists_every_open_finding(findings, store, page):
    page.goto((HTML / "index.html").as_uri())
    events = page.locator("#open .event").evaluate_all(READ_EVENTS_SCRIPT)
    shown = {(e["link"].partition("#")[0], parse_qs(e["link"].partition("#")[2])["chart"][0]) for e in events}
    open_findings = [f for f in findings if f["kind"] in ("regression", "failure") and not f["fixed_in"]]
    assert shown == {(get_workload_page(finding, store), finding["metric"]) for finding in open_findings}


def test_each_cell_of_the_heat_map_follows_from_the_findings(findings, store, page):
    page.goto((HTML / "index.html").as_uri())
    for heat in page.locator("details:has(.heat)").all():
        machine, releases = heat.locator("summary").text_content(), heat.locator("thead a").all_text_contents()
        rows = heat.locator("tbody tr").evaluate_all(
            "rows => rows.map(r => [r.querySelector('a').getAttribute('href'), [...r.querySelectorAll('td')]"
            ".map(cell => [cell.className, cell.textContent.trim()])])"
        )
        for link, cells in rows:
            own_findings = [
                f for f in findings if f["machine"] == machine and get_workload_page(f, store) == link.partition("#")[0]
            ]
            slower = [f for f in own_findings if (f["kind"], f["metric"]) == ("regression", "run")]
            for release, (shade, text) in zip(releases, cells, strict=True):
                if any(finding["kind"] == "failure" and affects_release(finding, release) for finding in own_findings):
                    assert shade == "hx"
                elif not any(affects_release(finding, release) for finding in slower):
                    assert shade in ("h0", "hn"), (link, release)
                elif ratios := [finding["ratio"] for finding in slower if finding["after"] == release]:
                    assert text == "▲" or float(text.replace(",", "")) >= 0.95 * max(ratios), (link, release)


def test_the_committed_site_is_small():
    committed = [*HTML.glob("*.html"), *HTML.glob("releases/*"), *HTML.glob("workloads/*"), *HTML.glob("site/*")]
    assert sum(path.stat().st_size for path in committed) < 8e6


def test_the_advice_for_each_user_kind_matches_the_report(store, page):
    page.goto((HTML / "index.html").as_uri() + "#from=0.9.0")
    for kind in store.suite.user_kinds:
        page.select_option("select[name=work]", kind)
        report = run_command(ROOT, "asv-jax", "report", "0.9.0", "--for", kind, "--format=json", code=None)
        answer = json.loads(report.stdout)
        assert " ".join(page.locator("#verdict > *").all_text_contents()) == answer["advice"]
