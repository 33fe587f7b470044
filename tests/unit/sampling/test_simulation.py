"""What the docs promise of the whole pipeline, under each kind of noise. `make bench` runs more of the same."""

import random
from itertools import combinations

import pytest

from bench import simulation


@pytest.mark.parametrize("kind", simulation.create_noise_models())
def test_unchanged_code_stays_within_the_false_alarm_bound(kind):
    assert simulation.count_false_positives(kind, builds=2, runs=40) <= 2


def test_false_alarm_bound_holds_for_small_factors_and_long_histories():
    kinds = list(simulation.create_noise_models())
    assert sum(simulation.count_false_positives(kind, builds=2, runs=4, factor=1.03) for kind in kinds) <= 2
    assert sum(simulation.count_false_positives(kind, builds=42, runs=2) for kind in kinds) <= 1


def test_false_alarm_bound_holds_where_a_round_has_anticorrelated_errors():
    assert simulation.count_false_positives("stalled bursts", builds=2, runs=10, factor=1.02) == 0


@pytest.mark.parametrize("kind", ["two speeds, 1 in 5", "stalled processes", "real processes, quiet", "real bursts"])
def test_releases_around_a_spike_compare_as_unchanged(kind):
    rng = random.Random(0)
    history, _ = simulation.simulate_run(
        {"a": [1] * 15 + [9] * 5 + [1] * 15}, rng=rng, **simulation.create_noise_models()[kind](rng)
    )
    unchanged_builds = history.build_labels[:15] + history.build_labels[20:]
    assert not [
        pair for pair in combinations(unchanged_builds, 2) if history.analyses[0].compare_builds(*pair).is_change
    ]


@pytest.mark.parametrize("kind", ["steady", "busy for moments", "busy for seconds"])
def test_a_timeline_of_42_builds_is_recovered(kind):
    found = simulation.measure_recovery(kind, runs=5)
    assert found.estimates_covered >= 0.9 * found.estimates
    assert found.ratios_covered >= 0.9 * found.ratios
    assert found.spikes_found >= 0.9 * found.spikes
    assert (found.steps_shown, found.false_findings) == (found.runs, 0)


def test_confidence_interval_covers_the_true_ratio_under_drift():
    rng = random.Random(0)
    runs = (
        simulation.simulate_run(
            {"a": [1, 2]},
            noise=simulation.create_steady_noise(0.03),
            host=simulation.create_drifting_host,
            now=rng.uniform(0, 60),
            rng=rng,
        )
        for _ in range(40)
    )
    found = [history.analyse_history().findings[0].comparison for history, _ in runs]
    assert sum(comparison.low < 2 < comparison.high for comparison in found) >= 36
