"""Exit status 0 requires conclusive comparisons, and a fix is not a breakage."""

import json
import random
import shutil
from math import exp

import pytest
from support import CATALOGUE, record_simulated_run

from asv_jax.analysis import comparisons, valid_samples
from asv_jax.analysis.advice import compute_advice
from asv_jax.analysis.history import History
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting import charts
from asv_jax.stats import significance
from asv_jax.storage.records import SampleError
from asv_jax.storage.store import ResultStore
from bench.simulation import create_steady_noise

RELEASES = CATALOGUE.releases
PAIR = [release.label for release in RELEASES[:2]]


def replay_noise(*factors):
    """Return a noise function that yields `factors` in order, and then 1."""
    remaining = list(factors)
    return lambda rng: remaining.pop(0) if remaining else 1.0


def record_inconclusive_pair(directory, ratio):
    """Record two rounds without a verdict, whose confidence interval excludes 1.5x."""
    return record_simulated_run(directory, {"a": [1, ratio]}, plan_options={"until_decided": False})


def get_advice_text(history, current=RELEASES[0]):
    return advice_view.format_summary(compute_advice(history, current))


@pytest.mark.parametrize("arguments", [(), PAIR, PAIR[:1]])
@pytest.mark.parametrize("ratio", [1.12, 0.82])
def test_inconclusive_comparison_exits_3(tracker, arguments, ratio):
    record_inconclusive_pair(tracker.directory / "machines", ratio)
    output = tracker.run_asv_jax("report", *arguments, code=3).stdout
    assert "No findings" not in output
    assert "Nothing measured gets worse" not in " ".join(output.split())


@pytest.mark.parametrize("arguments", [(), PAIR, PAIR[:1]])
def test_conclusive_comparisons_exit_0(tracker, arguments):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1], "b": [1, 0.5]})
    tracker.run_asv_jax("report", *arguments, code=0)


@pytest.mark.parametrize(
    ("true_values", "reason"),
    [
        ([None, None], "never runs: crashed: <b>boom</b>"),
        ([1, SampleError("skipped", "needs torch")], "not measured on 0.4.25: needs torch"),
    ],
)
@pytest.mark.parametrize("arguments", [(), PAIR])
def test_uncompared_case_exits_3(tracker, true_values, reason, arguments):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1], "b": true_values})
    report = json.loads(tracker.run_asv_jax("report", *arguments, "--format=json", code=3).stdout)
    assert [inconclusive["reason"] for inconclusive in report["undecided"]] == [reason]


def test_case_added_in_later_release_exits_0(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1], "b": [SampleError("skipped", "too old"), 1]})
    tracker.run_asv_jax("report", *PAIR, code=0)


def test_intermittent_hang_exits_3(tracker):
    directory = tracker.directory / "machines"
    record_simulated_run(directory, {"a": [1, 1]}, plan_options={"min_rounds": 6})
    (path,) = directory.glob("*/runs/*")
    lines = list(map(json.loads, path.read_text().splitlines()))
    line = next(line for line in lines if "values" in line)
    next(iter(line["values"].values()))[line["builds"].index(PAIR[1])] = {"hung": "timed out"}
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "timed out, in 1 of 6 processes" in tracker.run_asv_jax("report", *PAIR, code=3).stdout
    assert "Stay on 0.4.24." in tracker.run_asv_jax("report", PAIR[0]).stdout


def test_inconclusive_series_give_no_typical_ratio(tmp_path):
    assert "typical" not in get_advice_text(record_inconclusive_pair(tmp_path, 0.82))


def test_confirmed_change_gives_typical_ratio(tmp_path):
    assert "A typical case runs 2x faster" in get_advice_text(record_simulated_run(tmp_path, {"a": [1, 0.5]}))


@pytest.mark.parametrize("true_values", [{"a": [None, 1]}, {"a": [None, 1], "b": [1, 1.5]}])
def test_fixed_crash_recommends_upgrade(tmp_path, true_values):
    text = get_advice_text(record_simulated_run(tmp_path, true_values))
    assert "Move to 0.4.25." in text
    assert "What it fixes: on 0.4.24, m.W(a) fails" in text


def test_advice_from_crashing_release_avoids_slow_release(tmp_path):
    assert (
        compute_advice(record_simulated_run(tmp_path, {"a": [None, 1, 1, 50]}), RELEASES[0]).recommended == RELEASES[2]
    )


def test_hanging_release_is_never_best_upgrade(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [1, SampleError("hung", "timed out")]})
    text = get_advice_text(history)
    assert compute_advice(history, RELEASES[0]).best_upgrade is None
    assert "Stay on 0.4.24." in text and "best" not in text


@pytest.mark.parametrize(("last_value", "status"), [(11.9e6, "open"), (10.2e6, "fixed")])
def test_regression_is_fixed_only_if_mostly_recovered(tmp_path, last_value, status):
    memory = {"name": "m.W.peakmem_run", "unit": "bytes", "source": {"noise": create_steady_noise(0)}}
    history = record_simulated_run(
        tmp_path, {"a": [10e6, 12.1e6, *[last_value] * 2]}, plan_options={"min_rounds": 8}, **memory
    )
    assert [finding.status for finding in history.analyse_history().findings if finding.kind == "regression"] == [
        status
    ]


def test_later_stage_confirms_change_after_80_noisy_rounds():
    rng = random.Random(0)
    noisy = [(rng.gauss(0, 1), rng.gauss(0.2, 1)) for _ in range(80)]
    clean = [(rng.gauss(0, 0.01), rng.gauss(0.2, 0.01)) for _ in range(200)]
    assert not significance.is_shift_significant(noisy, comparisons.MAX_FAMILY_SIZE, comparisons.INSTALLATION_BIAS)
    assert significance.is_shift_significant(noisy + clean, comparisons.MAX_FAMILY_SIZE, comparisons.INSTALLATION_BIAS)


def test_later_run_decides_pair_with_80_noisy_rounds(tmp_path):
    source = {"noise": lambda rng: exp(rng.uniform(-1, 1)), "rng": random.Random(3)}
    noisy = record_simulated_run(tmp_path, {"a": [1, 1.3]}, plan_options={"min_rounds": 80}, source=source)
    assert noisy.analyses[0].compare_builds(*PAIR).is_inconclusive
    later = record_simulated_run(tmp_path, {"a": [1, 1.3]}, plan_options={"resume": True, "effort": 3})
    assert later.analyses[0].compare_builds(*PAIR).verdict == "worse"


def test_later_stages_keep_false_positive_bound():
    rng, family_size, trial_count = random.Random(1), comparisons.MIN_FAMILY_SIZE, 3000
    unchanged = (
        [(rng.random(), rng.random()) for _ in range(4 * significance.INTERIM_SAMPLE_SIZES[-1])]
        for _ in range(trial_count)
    )
    error_count = sum(significance.is_shift_significant(pairs, family_size, min_shift=0) for pairs in unchanged)
    assert 0 < error_count <= trial_count * significance.FAMILYWISE_ALPHA / (2 * family_size)


def test_single_sample_has_no_confidence_interval(tmp_path):
    history = record_simulated_run(tmp_path, {"a": [5e6]}, name="m.W.peakmem_run", unit="bytes")
    assert len(history.analyses[0].get_result(PAIR[0]).estimate.samples) == 1
    assert "±" not in charts.create_line("", history.analyses[0]).format_tooltip(PAIR[0])


def test_outlier_does_not_determine_unjudged_estimate(tmp_path):
    description = {"name": "m.W.track_density", "unit": "density", "rule": "none"}
    history = record_simulated_run(
        tmp_path, {"a": [0.014, 0.014]}, source={"noise": replay_noise(0.007)}, **description
    )
    assert [history.analyses[0].get_value(build) for build in PAIR] == pytest.approx([0.014, 0.014], rel=0.05)


def test_superseded_run_check_is_linear_in_run_count(tmp_path, monkeypatch):
    record_simulated_run(tmp_path, {"a": [1, 1, 5]})
    (path,), run_count = tmp_path.glob("*/runs/*"), 40
    for index in range(1, run_count):
        copy = shutil.copy(path, path.with_stem(f"{path.stem}{index:03}"))
        copy.write_text(path.read_text().replace(path.stem, copy.stem))
    calls = []
    monkeypatch.setattr(valid_samples, "_find_disagreements", lambda *arguments: calls.append(arguments) or [])
    store = ResultStore(tmp_path)
    assert len(History(store.suite, store.result_sets["box", "jax-py3.12"]).analyse_history().findings) == 1
    assert len(calls) == run_count - 1


def test_asv_compare_suggests_only_supported_options(tracker):
    record_simulated_run(
        tracker.directory / "machines",
        {f"case{n}": [1, 1.12] for n in range(15)},
        plan_options={"until_decided": False},
    )
    assert "--format" not in tracker.run_asv("compare", *PAIR).stdout
