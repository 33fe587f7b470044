"""The block model, fitted in batches, and its grouped statistics."""

import random
from itertools import combinations
from statistics import median

import pytest
from support import create_series_records

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.estimates import SERIES_PER_BATCH
from asv_jax.analysis.series_analysis import analyse_series
from asv_jax.stats.grouped import GroupedValues
from asv_jax.storage.records import Observation, RunInfo
from asv_jax.suites.series import Suite
from asv_jax.worker import METHOD_VERSION
from bench.simulation import describe_benchmark

BUILDS = list("abcdefgh")


def create_random_records(rng):
    """The result may be empty, and may have outliers, disturbed samples and disconnected builds."""
    observations = []
    for run in range(rng.randrange(4)):
        builds = rng.sample(BUILDS, rng.randint(1, len(BUILDS)))
        for number in range(rng.randint(1, 6)):
            for build in rng.sample(builds, rng.randint(1, len(builds))):
                value = 1e7 * rng.lognormvariate(0, 0.05) * rng.choice([1, 1, 1, 3])
                fields = RunInfo(str(run), METHOD_VERSION, False), number, build, value
                observations.append(Observation(*fields, disturbance=rng.choice([0, 0, 50])))
    return create_series_records(observations)


def flatten_estimates(estimates):
    differences = (estimates.get_difference(*pair) or (None,) for pair in combinations(estimates.by_build, 2))
    intervals = ((estimate.log_value, estimate.ci_half_width) for estimate in estimates.by_build.values())
    return [estimates.degrees_of_freedom, *(number for row in (*intervals, *differences) for number in row)]


@pytest.mark.parametrize("seed", range(3))
def test_batching_does_not_change_estimates(seed):
    rng, cases = random.Random(seed), list(map(str, range(SERIES_PER_BATCH)))
    suite = Suite([describe_benchmark(values=cases), describe_benchmark("m.W.peakmem_run", cases, unit="bytes")])
    records = {
        series: create_random_records(rng) for series in rng.sample(list(suite.series.values()), 2 * SERIES_PER_BATCH)
    }
    for series, analysis in analyse_series(records, BUILDS, Thresholds()).items():
        alone = analyse_series({series: records[series]}, BUILDS, Thresholds())[series]
        assert flatten_estimates(analysis.estimates) == pytest.approx(flatten_estimates(alone.estimates), abs=1e-9)


def test_connectivity_is_transitive_in_any_round_order():
    (series,) = Suite([describe_benchmark()]).series.values()
    rounds = enumerate(["gh", "ab", "ef", "cd", "bc", "de"])
    records = create_series_records(
        [
            Observation(RunInfo("0", METHOD_VERSION, False), n, b, 2.0 ** BUILDS.index(b))
            for n, pair in rounds
            for b in pair
        ]
    )
    analysis = analyse_series({series: records}, BUILDS, Thresholds())[series]
    assert analysis.compare_builds("a", "f").ratio == pytest.approx(32, rel=1e-3)
    assert analysis.compare_builds("f", "g").verdict == "disconnected"


@pytest.mark.parametrize("seed", range(5))
def test_grouped_statistics_match_each_group(seed):
    rng = random.Random(seed)
    value_lists = [[rng.gauss() for _ in range(rng.randrange(6))] for _ in range(300)]
    groups = GroupedValues.from_lists(value_lists)
    assert groups.compute_medians().tolist() == pytest.approx([median(values or [0]) for values in value_lists])
    assert (groups.compute_variances() > 0).tolist() == [len(values) > 1 for values in value_lists]
