import random
from statistics import geometric_mean

import numpy as np
import pytest

from asv_jax.stats.cycles import fit_cycles
from bench.simulation import load_recorded_bursts


def compute_scatter(durations):
    return float(np.log(durations).std(ddof=1))


@pytest.mark.parametrize("seed", range(20))
def test_host_speed_cancels_within_cycles(seed):
    rng = random.Random(seed)
    true_durations = [rng.uniform(1e-6, 1) for _ in range(rng.randint(1, 8))]
    slowdowns = [1, 1, 1, *(rng.uniform(1.2, 2) for _ in range(rng.randint(0, 15)))]
    rng.shuffle(slowdowns)
    fit = fit_cycles([[duration * slowdown for slowdown in slowdowns] for duration in true_durations])
    assert fit.durations == pytest.approx(true_durations)
    assert fit.standard_error == pytest.approx(0, abs=1e-9)


def test_one_stalled_burst_changes_no_ratio():
    first, second = fit_cycles([[1, 1, 150, 1, 1, 1], [2] * 6]).durations
    assert second / first == pytest.approx(2)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("quiet_count", [4, 10])
def test_ratio_that_depends_on_the_host_comes_from_the_quiet_cycles(quiet_count, seed):
    rng = random.Random(seed)
    slowdowns = [(1, 1)] * quiet_count + [(1.05, 1.8)] * (20 - quiet_count)  # as for a loop in XLA and a loop in Python
    rng.shuffle(slowdowns)
    table = [[cycle[index] * rng.lognormvariate(0, 0.02) for cycle in slowdowns] for index in (0, 1)]
    assert fit_cycles(table).durations == pytest.approx([1, 1], rel=0.05)


@pytest.mark.parametrize("process_count", [2, 8])
def test_standard_error_matches_the_scatter_between_processes(process_count):
    rng = np.random.default_rng(0)
    fits = [fit_cycles(rng.lognormal(0, 0.03, (process_count, 16)).tolist()) for _ in range(200)]
    scatter = np.sqrt(np.mean([compute_scatter(fit.durations) ** 2 for fit in fits]))
    assert np.mean([fit.standard_error for fit in fits]) == pytest.approx(scatter, rel=0.25)


def test_recorded_bursts_of_one_build_agree_within_two_percent():
    """Timed one after another, the same processes differed by 14.7%."""
    tables = [table for rounds in load_recorded_bursts().values() for table in rounds]
    scatter = geometric_mean(compute_scatter(fit_cycles(table).durations) for table in tables)
    uncorrected_scatter = geometric_mean(compute_scatter(np.median(table, axis=1)) for table in tables)
    assert scatter < min(0.02, 0.7 * uncorrected_scatter)
