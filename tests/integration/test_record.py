"""The committed history, checked against what is known about JAX from public reports."""

import json
from collections import defaultdict
from itertools import combinations
from math import isclose, log
from statistics import median, quantiles
from typing import NamedTuple

import pytest
from support import CATALOGUE, ROOT, run_command

from asv_jax.analysis.history import History
from asv_jax.storage.store import ResultStore

MACHINE, LARGE = "amd-epyc-25-1-2cpu", "amd-epyc-25-1-2cpu-large"
# The series, the kind of finding, the first bad release, and the release that fixed it or recovered most of it.
KNOWN_REGRESSIONS = [
    ("loops.WhileScalar.time_run('cpu')", "regression", "0.4.33", "0.5.3"),
    ("loops.ScanSmallMatrix.time_run('cpu')", "regression", "0.4.33", "0.12.0"),
    ("loops.ScanSmallMatrix.time_run('cpu')", "regression", "0.7.1", "0.7.2"),
    ("linalg.BatchedSolve.time_run('cpu')", "regression", "0.4.33", None),
    ("segment_sum.MapCoordinatesGrad.time_run('cpu')", "regression", "0.4.33", "0.5.3"),
    ("kernels.StencilSum.time_run('cpu')", "regression", "0.5.1", None),
    ("loops.DonatedLoopRead.peakmem_run('cpu')", "regression", "0.7.2", "0.11.1"),
    ("linalg.CompileHighRank.time_compile('cpu')", "regression", "0.9.1", "0.10.1"),
    ("kernels.HighRankReduce.time_run('cpu')", "failure", "0.10.2", "0.11.1"),
    ("loops.ScanStackedOutput.time_run('cpu')", "regression", "0.11.1", "0.11.2"),
    ("segment_sum.SegmentSum.time_run('float32', 'shuffled', 1000000, 'cpu')", "regression", "0.4.33", "0.5.3"),
    ("segment_sum.SegmentSum.time_run('float16', 'sorted', 1000000, 'cpu')", "regression", "0.4.33", "0.5.3"),
    ("segment_sum.SegmentSum.track_error('float8_e4m3fn', 'sorted', 1000000, 'cpu')", "regression", "0.4.33", None),
]


@pytest.fixture(scope="module")
def findings():
    process = run_command(ROOT, "asv-jax", "report", "--machine", MACHINE, "--format", "json", code=1)
    return json.loads(process.stdout)["findings"]


@pytest.mark.parametrize(("series", "kind", "release", "fixed_in"), KNOWN_REGRESSIONS)
def test_a_known_regression_is_reported_at_its_release_with_its_fix(findings, series, kind, release, fixed_in):
    matches = [f for f in findings if (f["benchmark"], f["kind"], f["after"]) == (series, kind, release)]
    before = CATALOGUE.get_predecessor(CATALOGUE.find_release(release)).label
    assert [f["before"] for f in matches] == [before]
    assert fixed_in in (matches[0]["fixed_in"], matches[0]["eased_in"] or matches[0]["fixed_in"])


def get_recording_machine(series):
    return LARGE if series.case_metadata.get("large") else MACHINE


@pytest.mark.parametrize(
    ("machine", "releases"),
    [(MACHINE, "v0.4.24..v0.12.2"), (LARGE, "v0.4.30 v0.5.0 v0.12.2")],
)
def test_the_record_was_measured_with_the_current_suite(machine, releases):
    store = ResultStore(ROOT / "machines")
    history = History(store.suite, store.result_sets[machine, "jax-py3.12"])
    expected_series = [
        one for one in store.suite.series.values() if one.device == "cpu" and get_recording_machine(one) == machine
    ]
    # docs/method.md lists planned_memory as not recorded.
    expected_series = [one for one in expected_series if one.metric.name != "planned_memory"]
    assert expected_series
    for release in CATALOGUE.select_releases(releases):
        assert {history.get_analysis(one).get_result(release.label).state for one in expected_series} <= {
            "done",
            "failed",
        }, release.name


class ReleasePair(NamedTuple):
    label: tuple[str, str, str]  # the series and the two releases
    metric: str
    ratio: float | None  # as the analysis reports it
    old: dict  # raw samples by run and round
    new: dict


@pytest.fixture(scope="module")
def release_pairs():
    """Every pair of releases of every series, with raw samples that have passed through no estimator."""
    store, pairs = ResultStore(ROOT / "machines"), []
    result_set = store.result_sets[MACHINE, "jax-py3.12"]
    for analysis in History(store.suite, result_set).judged_analyses:
        series, samples = analysis.series, defaultdict(dict)
        for observation in result_set.get_records(series).observations:
            if observation.value is not None and not observation.is_retried:
                samples[observation.build][observation.run, observation.round] = observation.value
        for a, b in combinations(analysis.measured_builds, 2):
            ratio = analysis.compare_builds(a, b).ratio
            pairs.append(ReleasePair((series.name, a, b), series.metric.name, ratio, samples[a], samples[b]))
    return pairs


def test_every_two_releases_with_positive_samples_have_a_ratio(release_pairs):
    positive = [pair for pair in release_pairs if min(*pair.old.values(), *pair.new.values()) > 0]
    assert positive
    assert [pair.label for pair in positive if pair.ratio is None] == []


def test_a_release_whose_samples_are_zero_has_no_ratio(release_pairs):
    zero = [pair for pair in release_pairs if not any(pair.old.values()) or not any(pair.new.values())]
    assert zero
    assert [pair.label for pair in zero if pair.ratio is not None] == []


def test_the_ratio_of_constant_samples_is_their_quotient(release_pairs):
    """The tolerance covers the rounding of estimates."""
    change_count = 0
    for pair in release_pairs:
        old, new = set(pair.old.values()), set(pair.new.values())
        if len(old) == len(new) == 1 and min(old | new) > 0:
            change_count += old != new
            assert isclose(pair.ratio, new.pop() / old.pop(), rel_tol=1e-3), pair.label
    assert change_count > 1000


@pytest.mark.parametrize("metric", ["run", "compile"])
def test_timing_ratios_agree_with_the_median_ratio_within_rounds(release_pairs, metric):
    """The median of a few rounds is itself noisy, so the bounds are on quantiles of the log difference."""
    errors = [
        abs(log(pair.ratio / median(pair.new[key] / pair.old[key] for key in shared_rounds)))
        for pair in release_pairs
        if pair.metric == metric and (shared_rounds := pair.old.keys() & pair.new.keys())
    ]
    percentiles = quantiles(errors, n=100)
    assert percentiles[49] < log(1.05)
    assert percentiles[94] < log(1.25)
    assert percentiles[98] < log(1.5)


def test_the_publicly_reported_size_shows_the_known_regressions():
    process = run_command(ROOT, "asv-jax", "report", "v0.4.30", "v0.5.0", "-b", "100000000", "--format", "json", code=1)
    regressed = {f["benchmark"] for f in json.loads(process.stdout)["findings"] if f["kind"] == "regression"}
    assert regressed >= {
        "segment_sum.SegmentSum.time_run('float16', 'sorted', 100000000, 'cpu')",
        "segment_sum.SegmentSum.track_error('float8_e4m3fn', 'sorted', 100000000, 'cpu')",
    }


def test_a_regression_is_fixed_by_noisy_releases_that_are_faster_still():
    series = "programs.transformer.Decode.time_run('cpu')"
    matches = json.loads(run_command(ROOT, "asv-jax", "report", "-b", series, "--format", "json", code=1).stdout)[
        "findings"
    ]
    assert [f["status"] for f in matches if (f["kind"], f["after"]) == ("regression", "0.4.29")] == ["fixed"]
