import random
from itertools import combinations

import pytest
from scipy import stats

from asv_jax.analysis import comparisons
from asv_jax.stats import rank_tests, significance
from asv_jax.stats.student import compute_t_quantile


@pytest.mark.parametrize("seed", range(5))
def test_p_values_match_enumeration_and_scipy(seed):
    rng = random.Random(seed)
    a, b = [rng.random() for _ in range(6)], [rng.random() + 0.3 for _ in range(6)]
    scores = {value: max(0, 6 - rank) for rank, value in enumerate(sorted(a + b))}
    totals = [sum(map(scores.get, side)) for side in combinations(a + b, 6)]
    assert rank_tests.compute_pooled_p_value(a, b, 0) == pytest.approx(
        sum(t >= sum(map(scores.get, a)) for t in totals) / len(totals)
    )
    assert rank_tests.compute_paired_p_value(a, b, 0, 6) == pytest.approx(
        stats.wilcoxon(b, a, alternative="greater", method="exact").pvalue
    )
    increase_count = sum(y > x for x, y in zip(a, b, strict=True))
    assert rank_tests.compute_paired_p_value(a, b, 0) == pytest.approx(
        stats.binomtest(increase_count, 6, alternative="greater").pvalue
    )


def test_sequential_correction_bounds_false_positives():
    rng, family_size, trial_count = random.Random(0), comparisons.MIN_FAMILY_SIZE, 8000
    unchanged = (
        [(rng.random(), rng.random()) for _ in range(significance.INTERIM_SAMPLE_SIZES[-1])] for _ in range(trial_count)
    )
    error_count = sum(significance.is_shift_significant(pairs, family_size, min_shift=0) for pairs in unchanged)
    assert 0 < error_count <= trial_count * significance.FAMILYWISE_ALPHA / (2 * family_size)


@pytest.mark.parametrize(("family_size", "pair_count"), [(4, 7), (100, 10), (500, 11)])
def test_significance_requires_min_pair_count(family_size, pair_count):
    separated = [(0.001 * n, 10 + 0.001 * n) for n in range(pair_count)]
    assert not significance.is_shift_significant(separated[:-1], family_size, comparisons.INSTALLATION_BIAS)
    assert significance.is_shift_significant(separated, family_size, comparisons.INSTALLATION_BIAS)


def test_family_size_is_bounded():
    assert [comparisons.compute_family_size(*run) for run in [(1, 2), (3, 42), (700, 2), (700, 42)]] == [
        4,
        123,
        700,
        700,
    ]


@pytest.mark.parametrize("alpha", [0.05, 1e-4])
def test_t_quantile_matches_scipy(alpha):
    rng = random.Random(0)
    for degrees_of_freedom in (3, 3.5, 4, *(10 ** rng.uniform(0.5, 4.5) for _ in range(200))):
        assert compute_t_quantile(degrees_of_freedom, alpha) == pytest.approx(
            stats.t.isf(alpha / 2, degrees_of_freedom), rel=1e-5
        )
