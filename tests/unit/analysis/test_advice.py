"""Upgrade advice, brief reports and headlines."""

import json
import random

import pytest
from support import CATALOGUE, record_simulated_run

from asv_jax.analysis.advice import compute_advice
from asv_jax.analysis.events import Event
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting import sections
from asv_jax.reporting.dashboard import headlines

RELEASES = CATALOGUE.releases


@pytest.mark.parametrize(
    ("true_values", "recommended", "best"),
    [
        ({"a": [1, 1, 1]}, 2, 2),
        ({"a": [1, 0.5, 1]}, 1, 1),
        ({"a": [1, 0.5, 0.51]}, 2, 2),
        ({"a": [1, 9, 3]}, 0, 2),
        ({"a": [1, 1, 0.1], "b": [1, 1, None]}, 1, 1),
        ({"a": [1, 1, 0.1], "b": [None, None, None]}, 2, 2),
        ({"a": [1, 0.5], "b": [1, 2]}, 0, 1),
        ({"a": [1, 0.1], "b": [1, 2]}, 1, 1),
    ],
)
def test_lowest_cost_release_is_recommended(tmp_path, true_values, recommended, best):
    advice = compute_advice(record_simulated_run(tmp_path, true_values), RELEASES[0])
    assert (advice.recommended, advice.best_upgrade.release) == (RELEASES[recommended], RELEASES[best])


@pytest.mark.parametrize("seed", range(8))
def test_newly_failing_release_is_never_recommended(tmp_path, seed):
    rng = random.Random(seed)
    true_values = {case: [rng.choice([0.2, 1, 1, 5, None]) for _ in range(6)] for case in "abc"}
    history = record_simulated_run(tmp_path, true_values)
    for current in range(6):
        recommended_index = RELEASES.index(compute_advice(history, RELEASES[current]).recommended)
        assert recommended_index >= current
        assert all(times[recommended_index] is not None for times in true_values.values() if times[current] is not None)


def test_inconclusive_large_regression_counts_against_release(tmp_path):
    advice = compute_advice(
        record_simulated_run(tmp_path, {"a": [1, 3]}, plan_options={"until_decided": False}), RELEASES[0]
    )
    assert (advice.recommended, advice.candidates[0].regressed_series) == (RELEASES[0], [])
    assert advice_view.format_row(advice, advice.candidates[0])[-2:] == ["none found", "1 case not judged"]


def test_only_large_error_makes_release_ineligible(tmp_path):
    error = {"name": "m.W.track_error", "unit": "relative error", "type": "track"}
    advice = compute_advice(
        record_simulated_run(tmp_path, {"a": [1e-6, 1e-5, 0.7], "b": [1e-6] * 3}, **error), RELEASES[0]
    )
    assert advice.recommended == RELEASES[1]
    assert advice_view.format_row(advice, advice.candidates[1])[-1] == "m.W(a) is off by 70%"
    assert "If that does not concern you, the best is 0.4.26" in advice_view.format_reasons(advice)[1]


def test_unmeasured_cases_are_reported(tracker):
    directory = tracker.directory / "machines"
    record_simulated_run(directory, {"a": [1, 1], "b": [1, 1]})
    record_simulated_run(directory, {"a": [1, 0.1]}, releases=[RELEASES[0], RELEASES[2]])
    record_simulated_run(directory, {"a": [4, 4], "b": [4, 4]}, machine="runner", releases=[RELEASES[0], RELEASES[3]])
    record_simulated_run(directory, {"a": [4, 1], "b": [4, 1]}, machine="stranger", releases=[RELEASES[3], RELEASES[4]])
    rows = {line.split()[0]: line for line in tracker.run_asv_jax("report", "0.4.24").stdout.splitlines() if line}
    assert rows["0.4.25"].split()[-2:] == ["none", "none"]
    assert "none found" in rows["0.4.26"]
    assert rows["0.4.26"].endswith("1 of 2 cases not measured")
    assert rows["0.4.27"].endswith("measured only on runner")
    assert rows["0.4.28"].endswith("measured only on stranger, without 0.4.24")
    assert rows["Move"] == "Move to 0.4.27."
    local_report = json.loads(tracker.run_asv_jax("report", "V0.4.24", "-m", "box", "--format=json").stdout)
    assert (local_report["recommended"], [item["eligible"] for item in local_report["releases"]]) == (
        "0.4.25",
        [True, False],
    )
    assert "Move to 0.4.26." in tracker.run_asv_jax("report", "0.4.24", "-m", "box", "-b", "'a'").stdout
    assert "asv run v0.5.0.." in tracker.run_asv_jax("report", "0.5.0", code=2).stderr


def test_user_kind_filters_advice(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 9]})
    suite_path = tracker.directory / "machines/benchmarks.json"
    assert "Use --bench" in tracker.run_asv_jax("report", "0.4.24", "--for", "statistics", code=2).stderr
    suite = json.loads(suite_path.read_text())
    suite["m.W.time_run"]["asv_jax"]["stands_for"] = "deep learning"
    suite_path.write_text(json.dumps(suite))
    text = tracker.run_asv_jax("report", "0.4.24", "--for", "Deep-Learning").stdout
    assert "for deep learning" in text
    assert "Stay on 0.4.24." in text
    assert "If you must move, the best is 0.4.25" in " ".join(text.split())
    assert "Choose from: deep learning" in tracker.run_asv_jax("report", "--for", "poetry", code=2).stderr


def test_brief_report_keeps_main_event_of_each_release(tmp_path):
    rng = random.Random(1)
    true_values = {f"c{n}": [rng.choice([1, 4, 16]) for _ in range(12)] for n in range(12)}
    findings = record_simulated_run(tmp_path, true_values).analyse_history().findings
    first, others = sections.create_brief_sections(findings, "newest", is_upgrade=False)
    assert len(first.rows) + len(others.rows) <= sections.MAX_ROW_COUNT < len(findings)
    assert all(finding.is_open for row in first.rows for finding in row.findings)
    assert {row.main_finding.after for row in others.rows} == set(RELEASES[1:12])
    assert [row.main_finding.after for row in others.rows] == sorted(row.main_finding.after for row in others.rows)
    assert all(len({finding.after for finding in row.findings}) == 1 for row in (*first.rows, *others.rows))
    listed = [row.main_finding for section in sections.create_full_sections(findings) for row in section.rows]
    assert [finding.after for finding in listed] == sorted(finding.after for finding in findings)


def test_headline_names_only_affected_cases(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1, 2], "b": [1, 30], "c": [1, 1]})
    recorded = [analysis.series for analysis in history.analyses]
    text = headlines.format_headline(Event(history.analyse_history().findings), recorded)
    assert text.startswith("On the CPU, m.W (a or b) became 2")
    assert text.endswith("x to 30x slower in 0.4.25.")
    assert headlines.describe_cases(recorded, recorded) == ""
