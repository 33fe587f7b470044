"""Findings from known true values, through the real scheduler and store."""

import json
import random
import re
from itertools import combinations

import pytest
from support import CATALOGUE, create_series_records, record_simulated_run

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.history import History
from asv_jax.analysis.series_analysis import analyse_series
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard.model import Site
from asv_jax.storage.records import Observation, RunInfo, SampleError
from asv_jax.suites.series import Suite
from asv_jax.worker import METHOD_VERSION
from bench.simulation import create_bimodal_noise, create_steady_noise, describe_benchmark

RELEASES = CATALOGUE.releases


def summarise_findings(result, kind="regression"):
    findings = [f for f in result.findings if f.kind == kind]
    return sorted((RELEASES.index(f.after), f.fixed_in and RELEASES.index(f.fixed_in), f.status) for f in findings)


@pytest.mark.parametrize(
    ("true_values", "expected"),
    [
        ([1, 1, 1], []),
        ([1, 600, 1], [(1, 2, "fixed")]),
        ([0.49, 58, 13, 13, 0.49], [(1, 4, "fixed")]),
        ([1.1, 15, 1.7], [(1, None, "partly recovered")]),
        ([1, 30, 2.9], [(1, None, "partly recovered")]),
        ([1, 2, 1.19], [(1, None, "partly recovered")]),
        ([1, 1.15, 1.08, 1.02], [(1, 3, "fixed")]),
        ([1, 2, 10, 2], [(1, None, "open"), (2, 3, "fixed")]),
        ([0.49, 58, 13], [(1, None, "partly recovered")]),
        ([3, 7.9, 7.9], [(1, None, "open")]),
        ([0.27, 2.9, 22, 2.9, 0.21], [(1, 4, "fixed"), (2, 3, "fixed")]),
    ],
)
def test_regression_resolution(tmp_path, true_values, expected):
    assert summarise_findings(record_simulated_run(tmp_path, {"a": true_values}).analyse_history()) == expected


def format_findings(history, kind="regression"):
    return [
        (formatting.format_finding(f), formatting.format_resolution(f))
        for f in history.analyse_history().findings
        if f.kind == kind
    ]


def test_gradual_change_spans_its_whole_range(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1.04**step for step in range(5)]})
    (finding,) = history.analyse_history().findings
    assert (finding.is_gradual, formatting.format_release_range(finding)) == (True, "between 0.4.24 and 0.4.28")
    assert finding.comparison.ratio == pytest.approx(1.17, abs=0.01)
    assert history.analyses[0].compare_builds("0.4.27", "0.4.28").verdict == "same"
    assert history.analyses[0].compare_builds("0.4.24", "0.4.27").verdict != "same"
    assert history.analyse_upgrade(RELEASES[0], RELEASES[4]).status == 1


@pytest.mark.parametrize(
    ("true_values", "releases", "resolution"),
    [
        ([1, 20, 1], RELEASES[:3], "fixed in 0.4.26"),
        ([1, 30, 3, 1], RELEASES[:4], "mostly recovered by 0.4.26, fixed in 0.4.27"),
        ([1, 30, 2.9], RELEASES[:3], "partly recovered in 0.4.26, still 2.9x slower in 0.4.26, the newest measured"),
        ([1, 20, 20], RELEASES[:3], "still in 0.4.26, the newest measured"),
        ([1, 20, 20], RELEASES[-3:], "not fixed"),
    ],
)
def test_resolution_text(tmp_path, true_values, releases, resolution):
    assert [
        resolution
        for _, resolution in format_findings(record_simulated_run(tmp_path, {"a": true_values}, releases=releases))
    ] == [resolution]


def test_ratio_is_quotient_of_reported_estimates(tracker):
    history = record_simulated_run(
        tracker.directory / "machines", {"a": [1, 1.4, 9, 3]}, source={"noise": create_steady_noise(0.05)}
    )
    (analysis,) = history.analyses
    for finding in tracker.get_findings() + tracker.get_findings("0.4.24", "0.4.27"):
        assert finding["values"] == [analysis.get_result(finding[side]).value for side in ("before", "after")]
        assert finding["ratio"] == pytest.approx(finding["values"][1] / finding["values"][0], rel=1e-3)
    table = tracker.run_asv("compare", "0.4.24", "0.4.27").stdout
    old, new, ratio = map(float, re.search(r"\| ([\d.]+)±.*\| ([\d.]+)±.*?\| ([\d.]+) ", table).groups())
    assert ratio == pytest.approx(new / (old / 1000 if old > 100 else old), rel=0.01)


def test_memory_below_noise_floor_has_plain_ratio(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [4000, 16_400, 4_070_000]}, name="m.W.peakmem_run", unit="bytes")
    (finding,) = history.analyse_history().findings
    assert (finding.after, finding.comparison.ratio) == (RELEASES[2], pytest.approx(248, rel=0.02))
    assert history.analyses[0].compare_builds("0.4.24", "0.4.25").ratio == pytest.approx(4.1, rel=0.02)


def test_partial_recovery_over_several_small_changes(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1, 4, 3.5, 3.35, 3.22]})
    assert summarise_findings(history.analyse_history()) == [(1, None, "partly recovered")]


def test_machine_speed_between_runs_does_not_affect_findings(tmp_path):
    record_simulated_run(tmp_path, {"a": [1], "b": [1]}, source={"speed": 1.4})
    history = record_simulated_run(tmp_path, {"a": [1, 1.4], "b": [1, 1]})
    assert [(f.series.params["case"], round(f.comparison.ratio, 1)) for f in history.analyse_history().findings] == [
        ("a", 1.4)
    ]
    assert history.analyse_history().inconclusive == history.analyse_history().superseded_series == []


def test_disconnected_releases_have_no_ratio(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1]})
    record_simulated_run(tracker.directory / "machines", {"a": [3]}, releases=[RELEASES[1]])
    assert re.search(
        r"\| \? .*\| 3\.0\d±.*\| not measured together ", tracker.run_asv("compare", "0.4.24", "0.4.25").stdout
    )
    (inconclusive,) = json.loads(tracker.run_asv_jax("report", "--format=json", code=3).stdout)["undecided"]
    assert (inconclusive["ratio"], inconclusive["reason"]) == (None, "not measured together")


def test_disconnected_upgrade_reports_intermediate_regression(tmp_path):
    record_simulated_run(tmp_path, {"a": [1]})
    record_simulated_run(tmp_path, {"a": [1, 2]}, releases=RELEASES[1:3])
    history = record_simulated_run(tmp_path, {"a": [2]}, releases=[RELEASES[3]])
    assert [(f.kind, f.before, f.after) for f in history.analyse_upgrade(RELEASES[0], RELEASES[3]).findings] == [
        ("regression", RELEASES[1], RELEASES[2])
    ]


def test_newer_run_supersedes_contradicted_run(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5, 5, 10]})
    history = record_simulated_run(tracker.directory / "machines", {"a": [1, 1]}, source={"speed": 2})
    assert history.analyses[0].compare_builds("0.4.24", "0.4.25").verdict == "same"
    assert [(f.before, f.after) for f in history.analyse_history().findings] == [(RELEASES[2], RELEASES[3])]
    assert "a newer run contradicted an older one" in tracker.run_asv("compare", "0.4.24", "0.4.25").stdout


def find_superseded_pairs(*runs):
    """Each run is a list of rounds, and each round has a time for each of the first releases."""
    observations = [
        Observation(RunInfo(str(run), METHOD_VERSION, False), number, release.label, value)
        for run, rounds in enumerate(runs)
        for number, values in enumerate(rounds)
        for release, value in zip(RELEASES, values, strict=False)
    ]
    (series,) = Suite([describe_benchmark()]).series.values()
    builds = [release.label for release in RELEASES]
    return analyse_series({series: create_series_records(observations)}, builds, Thresholds())[series].superseded_pairs


@pytest.mark.parametrize("seed", range(10))
def test_noise_alone_supersedes_no_run(seed):
    rng, noise = random.Random(seed), create_bimodal_noise(0.5, 1.6)
    older, newer = ([[noise(rng) for _ in range(42)] for _ in range(rounds)] for rounds in (2, 4))
    assert find_superseded_pairs(older, newer) == []
    assert find_superseded_pairs(older, [[20 * first, *rest] for first, *rest in newer])[0] == ("0.4.24", "0.4.25")


def test_single_round_outlier_is_not_a_disagreement():
    assert find_superseded_pairs([[1, 3]], [[1, 1]] * 8) == []


@pytest.mark.parametrize(
    ("true_values", "change"), [([0, 5], "higher in n (0 → 5)"), ([-100, -1], "higher in n (-100 → -1)")]
)
def test_non_positive_values_have_no_ratio(tmp_path, true_values, change):
    history = record_simulated_run(
        tmp_path, {"a": true_values}, name="m.W.track_n", unit="unit", source={"noise": create_steady_noise(0)}
    )
    assert [description for description, _ in format_findings(history)] == [change]
    assert history.analyse_history().findings[0].comparison.ratio is None


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ({"unit": "samples/s"}, "regression"),
        ({"unit": "Tokens per second"}, "regression"),
        ({"unit": "accuracy", "higher_is_better": True}, "regression"),
        ({"unit": "samples/s", "higher_is_better": False}, "improvement"),
        ({"unit": "s/sample"}, "improvement"),
    ],
)
def test_higher_is_better_sets_direction(tmp_path, description, kind):
    history = record_simulated_run(tmp_path, {"a": [1000, 100]}, name="m.W.track_speed", **description)
    assert format_findings(history, kind)[0][0].startswith("10x lower in speed")


@pytest.mark.parametrize("reason", ["the benchmark returned nan", "does not fit in memory"])
def test_lacks_error_is_failure_only_after_success(tmp_path, reason):
    error = SampleError("lacks", reason)
    history = record_simulated_run(tmp_path, {"ran": [1, error], "never": [error, error], "later": [error, 1]})
    assert format_findings(history, "failure")[0][0] == f"fails: {reason}"
    assert [history.get_analysis(item).get_result("0.4.24").state for item in history.series] == [
        "done",
        "skipped",
        "skipped",
    ]
    assert len(history.analyse_history().findings) == 1


def test_thresholds_follow_factor_and_asv_setting(tracker):
    history = record_simulated_run(tracker.directory / "machines", {"a": [1, 1.3]})
    assert History(history.suite, history.result_set, Thresholds(1.5)).analyse_history().findings == []
    assert len(tracker.get_findings(code=1)) == 1
    tracker.configure(regressions_thresholds={"m.W.*": 0.5, "other": 0.01})
    assert tracker.get_findings(code=0) == []


def test_label_uses_pretty_name(tmp_path):
    (series,) = record_simulated_run(tmp_path, {"a": [1]}, pretty_name="Long sums").series
    assert formatting.format_label(series) == "Long sums(a)"


@pytest.mark.parametrize(("until_decided", "verdict"), [(True, "worse"), (False, "unconfirmed")])
def test_verdict_is_unconfirmed_without_confirmation_rounds(tmp_path, until_decided, verdict):
    history = record_simulated_run(tmp_path, {"a": [1, 1, 9]}, plan_options={"until_decided": until_decided})
    assert history.analyses[0].compare_builds("0.4.24", "0.4.26").verdict == verdict
    assert history.analyse_upgrade(RELEASES[0], RELEASES[2]).status == (1 if until_decided else 3)


def test_non_adjacent_releases_have_verdict(tmp_path):
    (analysis,) = record_simulated_run(tmp_path, {"a": [1, 40, 8, 1]}).analyses
    assert [analysis.compare_builds("0.4.24", later.label).verdict for later in RELEASES[1:4]] == [
        "worse",
        "worse",
        "same",
    ]
    assert analysis.compare_builds("0.4.24", "0.4.26").ratio == pytest.approx(8, rel=0.01)
    assert analysis.compare_builds("0.4.26", "0.4.24").verdict == "better"


def test_releases_around_failure_are_compared(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [0.58, None, None, 6.4]})
    assert summarise_findings(history.analyse_history(), "failure") == [(1, 3, "fixed")]
    assert summarise_findings(history.analyse_history()) == [(3, None, "open")]
    assert summarise_findings(history.analyse_upgrade(RELEASES[0], RELEASES[2]), "failure") == [(2, 3, "fixed")]


def test_upgrade_lists_cliff_in_both_releases(tmp_path):
    history = record_simulated_run(
        tmp_path, {"sorted": [150, 150, 1], "shuffled": [1, 1, 1]}, cliffs=[("sorted", "shuffled")]
    )
    upgrade = history.analyse_upgrade(RELEASES[0], RELEASES[1])
    assert (summarise_findings(upgrade, "cliff"), upgrade.status) == ([(1, 2, "fixed")], 0)
    assert summarise_findings(history.analyse_history(), "cliff") == [(0, 2, "fixed")]


def test_cliff_in_newest_release_is_open(tmp_path):
    history = record_simulated_run(tmp_path, {"sorted": [1, 9], "shuffled": [1, 1]}, cliffs=[("sorted", "shuffled")])
    assert summarise_findings(history.analyse_history(), "cliff") == [(1, None, "open")]


def test_slower_reference_case_masks_cliff(tmp_path):
    history = record_simulated_run(
        tmp_path, {"sparse": [18, 84, 84], "dense": [1, 1, 80]}, cliffs=[("sparse", "dense")]
    )
    ((description, resolution),) = format_findings(history, "cliff")
    assert description.startswith("18x slower than dense in 0.4.24")
    assert resolution == "84x in 0.4.25; not fixed: it is gone in 0.4.26 only because dense got slower"


def test_unmeasured_release_widens_release_range(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1, 9, 1]}, releases=[RELEASES[0], RELEASES[2], RELEASES[4]])
    (finding,) = [f for f in history.analyse_history().findings if f.kind == "regression"]
    assert (formatting.format_release_range(finding), formatting.format_resolution(finding)) == (
        "between 0.4.24 and 0.4.26",
        "fixed by 0.4.28",
    )


@pytest.mark.parametrize(
    ("library", "causes"),
    [
        ("numpy", ["from numpy 2.0 → 2.1, not JAX", "it runs on numpy, not JAX"]),
        ("sklearn", ["it runs on sklearn, not JAX"] * 2),
    ],
)
def test_non_jax_change_is_attributed_to_its_library(tmp_path, library, causes):
    findings = (
        record_simulated_run(tmp_path, {"a": [1, 2, 100]}, case_metadata={"library": library})
        .analyse_history()
        .findings
    )
    assert list(map(formatting.format_cause, findings)) == causes


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"version": 1\n"repo": "jax"}', "line 3"), ("", "it is empty"), ('{"version": "1"}', "no quotes")],
)
def test_invalid_configuration_error_names_cause(tracker, text, message):
    (tracker.directory / "asv.conf.json").write_text(text)
    assert message in tracker.run_asv_jax("report", code=2).stderr


def test_report_output_formats_and_exit_codes(tracker):
    tracker.run_asv_jax("report", code=2)
    record_simulated_run(tracker.directory / "machines", {"a|<i>": [1, 1, 600, 1]})
    worst = tracker.get_findings(code=1)[0]
    expected_fields = {
        "metric": "run",
        "kind": "regression",
        "before": "0.4.25",
        "after": "0.4.26",
        "fixed_in": "0.4.27",
    }
    assert expected_fields.items() <= worst.items()
    assert (worst["ratio"], worst["device"]) == (pytest.approx(600, rel=0.02), "cpu")
    assert json.loads(tracker.run_asv_jax("report", "0.4.24", "V0.4.27", "--format=JSON").stdout)["findings"] == []
    assert r"a\|\<i\>" in tracker.run_asv_jax("report", "--format=markdown", code=1).stdout
    assert "600x slower" in tracker.run_asv_jax("report", code=1, PYTHONIOENCODING="ascii").stdout
    assert "asv run" in tracker.run_asv_jax("report", "0.4.24", "0.5.0", code=2).stderr


def test_filtered_report_exit_code_covers_only_selection(tracker):
    record_simulated_run(tracker.directory / "machines", {"steady": [1, 1], "slower": [1, 5]})
    assert tracker.get_findings("--bench", "steady", code=0) == []
    assert len(tracker.get_findings("0.4.24", "0.4.25", "-b", "slower", code=1)) == 1
    assert "No benchmark matches" in tracker.run_asv_jax("report", "-b", "absent", code=2).stderr


def test_event_with_exact_release_precedes_larger_event_with_range(tmp_path):
    dense = record_simulated_run(tmp_path / "dense", {"a": [1, 1, 5]})
    sparse = record_simulated_run(
        tmp_path / "sparse", {"b": [1, 9]}, machine="other", releases=[RELEASES[0], RELEASES[2]]
    )
    site = Site({history: history.analyse_history() for history in (sparse, dense)}, {}, [])
    first, second = map(site.get_headline, site.events)
    assert first.endswith(" slower in 0.4.26.")
    assert second.endswith(" slower between 0.4.24 and 0.4.26.")


def test_compare_selects_machine_with_most_common_cases(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]}, machine="small")
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1], "b": [1, 1]}, machine="wide")
    assert "Machine: wide, with 2 of the suite's 2 cases" in tracker.run_asv("compare", "0.4.24", "0.4.25").stdout
    selected_output = tracker.run_asv("compare", "0.4.24", "0.4.25", "-m", "small").stdout
    assert "| + " in selected_output
    assert "with 1 of the suite's 2 cases" in selected_output


def test_compare_prefers_longest_history(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5, 5, 1, 1]}, machine="long")
    record_simulated_run(
        tracker.directory / "machines", {"b": [1, 9], "c": [1, 1]}, machine="wide", releases=[RELEASES[0], RELEASES[2]]
    )
    record_simulated_run(tracker.directory / "machines", {"a": [1], "b": [1], "c": [1]}, machine="single")
    table = tracker.run_asv("compare", "0.4.24", "0.4.26").stdout
    assert "fixed in 0.4.27" in table
    assert table.endswith("with 1 of the suite's 3 cases on both releases.\nFor 2 more, add --machine wide\n")
    assert [finding["machine"] for finding in tracker.get_findings()] == ["long", "long"]
    assert [finding["machine"] for finding in tracker.get_findings("-b", "'b'", code=1)] == ["wide"]


def test_flat_series_has_only_same_verdicts(tmp_path):
    rng = random.Random(0)
    true_values = {f"c{n}": [1 + rng.random() * n / 100 for _ in range(5)] for n in range(30)}
    history = record_simulated_run(tmp_path, true_values)
    flat = [analysis for analysis in history.analyses if analysis.is_flat]
    assert 0 < len(flat) < len(true_values)
    assert {
        analysis.compare_builds(*pair).verdict for analysis in flat for pair in combinations(history.build_labels, 2)
    } == {"same"}


def test_equal_length_histories_are_ranked_by_case_count(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1]}, machine="narrow")
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1], "b": [1, 1]}, machine="wide")
    assert json.loads(tracker.run_asv_jax("report", "--format=json").stdout)["machine"] == "wide"
