"""The minimum detectable ratio that `asv-jax doctor` reports."""

import random
from math import log

import pytest

from asv_jax.commands.doctor import ROUND_COUNT, find_min_detectable_ratio


def create_unchanged_pairs(sigma, seed):
    rng = random.Random(seed)
    return [(rng.gauss(0, sigma), rng.gauss(0, sigma)) for _ in range(ROUND_COUNT)]


@pytest.mark.parametrize("seed", range(5))
def test_min_detectable_ratio_is_within_five_sigma(seed):
    assert find_min_detectable_ratio(create_unchanged_pairs(0, seed)) == 1.02
    for sigma in (0.02, 0.1):
        assert sigma < log(find_min_detectable_ratio(create_unchanged_pairs(sigma, seed))) < 5 * sigma
    assert find_min_detectable_ratio(create_unchanged_pairs(3, seed)) is None


def test_installation_bias_raises_min_detectable_ratio():
    for bias in (log(1.2), -log(1.2)):
        assert find_min_detectable_ratio([(0, bias)] * ROUND_COUNT) == 1.22
