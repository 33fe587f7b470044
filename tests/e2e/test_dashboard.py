"""The published site, in headless Chromium, from file:// with the network off."""

import csv
import itertools
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect
from support import CATALOGUE, ENVIRONMENT, ROOT, Tracker, record_simulated_run, run_command

from asv_jax.errors import UserError
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard import notes
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Suite
from asv_jax.system.gpus import Gpu
from asv_jax.system.hardware import Hardware
from bench.simulation import SimulatedMachine, measure_builds

HOSTILE = "=<img src=x onerror=alert(1)></script>"
TRUE_VALUES = {"loop": [1, 1, 100, 20, 20, 1], "crash": [2, 2, None, None, 9, 9], HOSTILE: [3, 3, 30, 30, 30, 30]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    tracker = Tracker(tmp_path_factory.mktemp("site") / "a directory")
    tracker.history = record_simulated_run(tracker.directory / "machines", TRUE_VALUES, cliffs=[("loop", "crash")])
    text = '[[note]]\r\nbenchmark = "m.W"\r\nrelease = "V0.4.26"\r\ntext = "<b>Known</b>"\r\n'
    (tracker.directory / "notes.toml").write_text(text, encoding="utf-8-sig")
    tracker.run_asv("publish")
    tracker.url = (tracker.directory / "html").as_uri()
    return tracker


def list_page_urls(site):
    paths = sorted((site.directory / "html").rglob("*.html"))
    return [f"{path.as_uri()}#open=options" for path in paths if path.name not in ("classic.html", "error.html")]


def get_visible_charts(page):
    return page.locator("#chart-run figure:visible")


def test_navigation_preserves_filters(site, page):
    page.goto(f"{site.url}/index.html")
    expect(page.locator("#open .note").first).to_have_text("<b>Known</b>")
    page.select_option("[name=status]", "fixed")
    expect(page.locator("#open")).to_contain_text("Nothing here matches")
    page.get_by_text("Each later release against yours").click()
    page.locator("#fixed").get_by_text("(loop) became 100x slower in 0.4.26").click()
    expect(page.locator("select[name=case]")).to_have_value("loop")
    expect(get_visible_charts(page)).to_have_count(1)
    expect(page.locator("#findings .event:visible a")).to_have_text(["loop"] * 3)
    expect(page.locator("#side-by-side tr:visible th")).to_have_text(["loop"])
    page.select_option("select[name=case]", "crash")
    page.reload()
    expect(get_visible_charts(page).get_by_text("✕")).to_have_count(2)
    assert get_visible_charts(page).locator(".line").get_attribute("d").count("M") == 2  # the failure is not bridged
    page.get_by_text("Show all").click()
    expect(get_visible_charts(page)).to_have_count(3)
    page.go_back()
    expect(page.locator("[name=status]")).to_have_value("fixed")
    expect(page.locator("#options table")).to_be_visible()


def test_the_text_filter_applies_to_the_whole_overview(site, page):
    page.goto(f"{site.url}/index.html")
    page.get_by_label("text").fill("CRASH")
    page.reload()
    expect(page.locator("#open .event:visible h3")).to_contain_text(["(crash)"])
    expect(page.locator(".heat tbody tr:visible")).to_have_count(0)


def test_the_first_screen_has_the_advice_of_the_report_command(site, page):
    page.set_viewport_size({"width": 360, "height": 640})
    for release in site.history.releases[::2]:
        page.goto(f"{site.url}/index.html#from=V{release.label}")
        report = json.loads(site.run_asv_jax("report", release.name, "--format=json").stdout)
        assert " ".join(page.locator("#verdict > *").all_text_contents()) == report["advice"]
        assert page.locator("#options a").all_text_contents() == [one["release"] for one in report["releases"]]
        expect(page.locator("#verdict h2")).to_be_in_viewport()
    page.goto(f"{site.url}/index.html#from=9.9")
    expect(page.locator("#message")).to_contain_text("no results for 9.9")


def test_a_chart_shows_values_for_each_input_device(site, page, browser):
    page.goto(f"{site.url}/workloads/m.W.html#case=crash")
    chart, readout = get_visible_charts(page), page.locator(".readout")
    chart.locator(".plot").hover(position={"x": 5, "y": 20})
    expect(readout).to_have_text(re.compile(r"0\.4\.24: (2|1\.9\d|2\.0\d) s"))
    assert readout.evaluate("box => box.scrollWidth <= box.clientWidth")
    chart.focus()
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    expect(readout).to_contain_text("0.4.27: fails")
    phone = browser.new_page(has_touch=True, is_mobile=True, viewport={"width": 360, "height": 640})
    phone.goto(page.url)
    get_visible_charts(phone).locator(".plot").tap(position={"x": 5, "y": 20})
    expect(phone.locator(".readout")).to_contain_text("0.4.24")
    phone.close()


def test_a_command_can_be_copied_with_only_the_keyboard(site, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{site.url}/workloads/m.W.html#case=loop")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.url.endswith("#case=loop")
    while page.evaluate("document.activeElement.textContent") != "Copy":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("asv-jax explain \"m.W.time_run('loop'")


def test_a_findings_link_goes_to_its_chart_each_time(site, page):
    page.set_viewport_size({"width": 800, "height": 300})
    page.goto(f"{site.url}/workloads/m.W.html#case=loop")
    for _ in range(2):
        page.locator("#findings .event:visible a").last.click()
        expect(page.locator(f"#chart-{re.search('chart=([a-z]+)', page.url)[1]} h2")).to_be_in_viewport()


def test_a_release_page_lists_every_failure_that_affects_it(site, page):
    page.goto(f"{site.url}/releases/0.4.27.html")
    expect(page.locator("#worse")).to_contain_text("Nothing is confirmed. That is no all-clear")
    expect(page.locator("#inherited .event").first).to_contain_text("broken here")
    expect(page.locator("#inherited")).to_contain_text("Here m.W(loop) is 20x slower than in 0.4.25")
    page.goto(f"{site.url}/releases/0.4.26.html")
    expect(page.locator("#worse .tag")).to_have_text(["✕ broken here", "▲ worse here", "▲ worse here"])
    page.goto(f"{site.url}/releases/0.4.28.html")
    expect(page.locator("#ended")).to_contain_text("ran again in 0.4.28")


def test_the_compare_page_reports_a_substituted_release(site, page):
    page.goto(f"{site.url}/compare.html#a=0.4.26&b=0.13.0")
    expect(page.locator("#message")).to_have_text("box has no results for 0.13.0, so this compares 0.4.26 with 0.4.29.")
    page.select_option("select[name=b]", "0.4.27")
    expect(page.locator("#message")).to_be_hidden()


def test_the_compare_page_shows_why_a_case_still_fails(site, page):
    page.goto(f"{site.url}/compare.html#a=0.4.26&b=0.4.27")
    expect(page.locator("#still")).to_contain_text(site.history.analyses[1].get_result("0.4.27").reason)


def test_the_compare_page_has_the_verdicts_of_asv_compare_for_every_pair(site, page):
    titles = {
        "worse": "Worse",
        "better": "Better",
        "newly_passing": "Better",
        "newly_failing": "Newly failing",
        "same": "Unchanged",
    }
    titles["failing"] = "Still failing"
    for a, b in itertools.permutations(site.history.releases, 2):
        page.goto(f"{site.url}/compare.html#a={a.label}&b={b.label}")
        expect(page.locator("#answer h2")).to_contain_text(f"from {a.label} to {b.label}")
        shown = page.locator("#details a").evaluate_all(
            "links => links.map(a => [a.textContent, a.closest('details').firstChild.textContent.split(' (')[0]])"
        )
        verdicts = {
            formatting.format_label(c.series): c.compare_builds(a.label, b.label).verdict for c in site.history.analyses
        }
        expected = {name: titles[verdict] for name, verdict in verdicts.items() if verdict in titles}
        assert {name: title for name, title in shown if not title.startswith("Cliffs")} == expected
    page.select_option("select[name=a]", "0.4.24")
    page.reload()
    expect(page.locator("#answer h2")).to_contain_text("Check before moving from 0.4.24 to 0.4.28")


def test_search_finds_the_release_that_was_typed(tracker, page):
    releases = CATALOGUE.select_releases("0.5.0 0.9.0 0.9.0.1 0.10.2")
    record_simulated_run(tracker.directory / "machines", {"a": [1] * 4}, releases=releases)
    tracker.run_asv("publish")
    page.goto((tracker.directory / "html/machines.html").as_uri())
    for typed, found in (("0.9.0", "0.9.0"), ("release 0.9.0.1", "0.9.0.1"), ("V0.5.0", "0.5.0")):
        page.keyboard.press("/")
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(f"JAX {found}")
        page.wait_for_load_state()


def test_every_page_fits_a_phone(site, page):
    page.set_viewport_size({"width": 360, "height": 700})
    for url in list_page_urls(site):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url


def test_every_page_escapes_html(site, page):
    for url in list_page_urls(site):
        page.goto(url)
        assert page.locator("img, b").count() == 0, url
    page.goto(f"{site.url}/workloads/m.W.html")
    expect(page.locator("#chart-run")).to_contain_text("<img src=x")


def test_disconnected_releases_show_a_confirmed_regression_without_a_ratio(tracker, page):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5], "b": [1, 1]})
    record_simulated_run(tracker.directory / "machines", {"a": [7], "b": [2]}, releases=CATALOGUE.releases[2:3])
    tracker.run_asv("publish")
    page.goto((tracker.directory / "html/compare.html").as_uri() + "#a=0.4.24&b=0.4.26")
    expect(page.locator("#details .tag")).to_have_text(["▲ worse in a release on the way", "? not measured together"])
    page.select_option("select[name=b]", "0.4.25")
    expect(page.locator("#details .tag").first).to_contain_text(re.compile(r"(5|4\.9\d|5\.0\d)x worse"))


def test_a_workload_that_was_edited_keeps_a_page(tracker, page):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]})
    record_simulated_run(tracker.directory / "machines", {"a": [2, 2]}, version="2")
    tracker.run_asv("publish")
    page.goto((tracker.directory / "html/index.html").as_uri())
    expect(page.locator("#open .event")).to_have_count(0)
    page.locator("#set-aside a").click()
    expect(page.locator("#findings")).to_contain_text("5x slower")


def test_csv_files_escape_formulas(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]}, name="=cmd.W.time_run")
    tracker.run_asv("publish")
    for name, column in (("results.csv", "benchmark"), ("findings.csv", "benchmark")):
        (row,) = csv.DictReader((tracker.directory / "html/site" / name).read_text().splitlines())
        assert row[column].startswith("'=cmd")


@pytest.mark.parametrize(
    ("true_values", "message"), [(None, "no results yet"), ({"a": [1]}, "Record a second release")]
)
def test_a_site_with_too_few_releases_says_so(tracker, page, true_values, message):
    if true_values:
        record_simulated_run(tracker.directory / "machines", true_values)
    tracker.run_asv("publish")
    for name in ("machines", "compare", "index"):
        page.goto((tracker.directory / f"html/{name}.html").as_uri())
    expect(page.locator("main")).to_contain_text(message)


def test_a_sparse_machine_attributes_changes_to_release_ranges(site, tracker, page):
    shutil.copytree(site.directory, tracker.directory, dirs_exist_ok=True)
    pair = {name: [1, 7] for name in TRUE_VALUES}
    record_simulated_run(
        tracker.directory / "machines", pair, machine="runner", releases=[CATALOGUE.releases[n] for n in (0, 5)]
    )
    (tracker.directory / "machines/runner/conditions.txt").write_text("On a <b>shared</b> host.")
    tracker.run_asv("publish")
    html = (tracker.directory / "html").as_uri()
    page.goto(f"{html}/index.html")
    page.get_by_text("7x slower between 0.4.24 and 0.4.29").click()
    expect(page.locator("[name=on]")).to_have_value("runner")
    expect(get_visible_charts(page)).to_have_count(3)
    expect(get_visible_charts(page).locator(".line")).to_have_count(0)
    assert get_visible_charts(page).first.locator(".gap").get_attribute("d").startswith("M0.5 0h4")
    page.goto(f"{html}/releases/0.4.29.html")
    expect(page.locator("#worse")).not_to_contain_text("7x")
    expect(page.locator("#inherited")).to_contain_text("7x slower between 0.4.24 and 0.4.29")
    page.goto(f"{html}/machines.html")
    expect(page.locator("main")).to_contain_text("On a <b>shared</b> host.")


def test_the_overview_shows_gpu_results(tracker, page):
    """The times are simulated."""
    name, times = "segment_sum.SegmentSum.time_run", {"sorted": [150, 150], "shuffled": [1, 3]}
    description = Suite.load_from(ROOT / "machines").benchmarks[name]
    store = ResultStore(tracker.directory / "machines")
    store.descriptions.replace_suite(Suite([description]), store.has_values)
    store.register_machine(Hardware("Made up", 2, (Gpu(0, "", "Made-up card"),)).describe_machine("card"))
    machine = SimulatedMachine({order: {"0.4.24": a, "0.4.25": b} for order, (a, b) in times.items()}, axis="order")
    chosen = Suite([description])
    chosen.series = {one.name: one for one in chosen.find_matching(["'float16', 's.*100000000, 'gpu'"])}
    measure_builds(
        machine, chosen, store.start_run("card", ENVIRONMENT, quick=False), SamplingPlan(["0.4.24", "0.4.25"])
    )
    tracker.run_asv("publish")
    page.goto((tracker.directory / "html/index.html").as_uri())
    expect(page.locator("#headline")).to_contain_text("Sorted float16 ids are 150x slower than shuffled ones in 0.4.24")
    expect(page.locator("#headline")).not_to_contain_text("not measured here")
    expect(page.locator("#open h3")).to_have_text("On the GPU, segment sums (shuffled) became 3x slower in 0.4.25.")
    expect(page.locator("#cliffs h3")).to_contain_text("(sorted) are 50x slower than with shuffled in 0.4.25")


def test_the_committed_files_are_a_self_contained_site(site, browser, tmp_path):
    clone = shutil.copytree(site.directory / "html", tmp_path / "html")
    subprocess.run("git init -q && git clean -qfdX", shell=True, cwd=clone, check=True)
    assert not (clone / "asv.js").exists()
    for path in clone.rglob("*.html"):
        for target in re.findall(r'<(?:a|link|script)[^>]* (?:href|src)="([^"#:]+)["#]', path.read_text()):
            assert (path.parent / target).exists(), (path, target)
    page = browser.new_page(java_script_enabled=False)
    page.goto((clone / "workloads/m.W.html").as_uri())
    expect(get_visible_charts(page).locator(".line")).to_have_count(3)
    page.close()


def test_publishing_again_changes_no_committed_file(site, tracker):
    shutil.copytree(site.directory, tracker.directory, dirs_exist_ok=True)
    before = tracker.read_files("html")
    tracker.run_asv("publish", PYTHONHASHSEED="7")
    after = tracker.read_files("html")
    assert {path.name for path in before if before[path] != after[path]} <= {
        "info.json",
        "regressions.xml",
        "index.json",
        "regressions.json",
    }


def test_publish_warns_about_a_damaged_machine_file(site, tracker):
    shutil.copytree(site.directory, tracker.directory, dirs_exist_ok=True)
    (tracker.directory / "machines/box/machine.json").write_text("{")
    assert "machine.json is damaged" in tracker.run_asv("publish").text


def test_a_failed_publish_keeps_the_old_site(site, tracker):
    shutil.copytree(site.directory, tracker.directory, dirs_exist_ok=True)
    (tracker.directory / "notes.toml").write_text("[[note")
    before = tracker.read_files("html")
    assert "notes.toml" in tracker.run_asv("publish", code=1).text
    assert tracker.read_files("html") == before


@pytest.mark.parametrize(
    ("text", "message"),
    [('[[note]]\nbenchmark = "x"\nlink = "javascript:alert(1)"', "https://"), ('note = ["x"]', "tables")],
)
def test_a_bad_note_is_refused(tmp_path, text, message):
    (tmp_path / "notes.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        notes.read_notes(tmp_path / "notes.toml", CATALOGUE)


def test_a_note_that_matches_no_benchmark_gets_a_warning(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]})
    (tracker.directory / "notes.toml").write_text('[[note]]\nbenchmark = "m.Wrong"\ntext = "x"')
    assert "no benchmark's name has 'm.Wrong'" in tracker.run_asv("publish").stderr


def test_track_writes_a_self_contained_page(tmp_path, page):
    slow = "import time, jax\nf = jax.jit(abs)\nNAP = 0.02 if jax.__version__ == '0.5.0' else 0.002\n"
    (tmp_path / "nap.py").write_text(
        slow + "def setup():\n    return {'</script>': lambda: (time.sleep(NAP), f(1.0))[1]}\n"
    )
    process = run_command(tmp_path, "asv-jax", "track", "nap.py", "0.4.30", "0.5.0", "--html", "page.html", code=1)
    assert "From 0.4.30: Stay on 0.4.30. The best upgrade is 0.5.0." in process.stdout
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("#verdict h2")).to_have_text("Stay on 0.4.30.")
    expect(page.locator("#findings h3").first).to_contain_text("</script> became")
    page.locator("figure").first.focus()
    value, unit = re.search(r"(?m)^ *0\.5\.0 +([\d.]+) (m?s)", process.stdout).groups()
    assert float(value) * {"ms": 0.001, "s": 1}[unit] >= 0.02
    expect(page.locator(".readout")).to_contain_text(f"0.5.0: {value} {unit}")
    assert not re.search(r'(src|href)="(?!data:)', (tmp_path / "page.html").read_text())


@pytest.mark.parametrize(("ratio", "is_cleared"), [(1.0, True), (1.12, False)])
def test_a_page_reports_no_regression_only_for_decided_comparisons(tracker, page, ratio, is_cleared):
    record_simulated_run(tracker.directory / "machines", {"a": [1, ratio]}, plan_options={"until_decided": is_cleared})
    tracker.run_asv("publish")
    pass_messages = {
        "compare.html": "✓ No regression",
        "index.html": "Nothing measured gets worse",
        "releases/0.4.25.html": "Every comparison is decided",
    }
    for name, sentence in pass_messages.items():
        page.goto((tracker.directory / "html" / name).as_uri())
        assert (sentence in page.locator("main").inner_text()) == is_cleared, name
