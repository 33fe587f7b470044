"""Group sequential tests for a shift between paired samples, with a bound on the family-wise error rate."""

from collections.abc import Sequence
from functools import cache
from itertools import batched
from math import comb

from asv_jax.stats import rank_tests

FAMILYWISE_ALPHA = 0.05  # for a whole family of comparisons together
INTERIM_SAMPLE_SIZES = (7, 8, 9, 10, 11, 12, 14, 17, 20, 24, 30, 38, 48, 60, 80)  # the pair counts that are tested
# The two tests at all interim sample sizes share most of their data, so their joint false positive rate is at most that
# of this many independent tests. test_significance.py checks that by simulation.
SEQUENTIAL_CORRECTION = 20
# After the last interim sample size, the test restarts on the next pairs. All later stages together get this fraction
# of the significance level, for which `SEQUENTIAL_CORRECTION` leaves room.
LATER_STAGES_ALPHA_FRACTION = 0.1
REPLICATION_ALPHA = 0.05  # for the pairs that were sampled after a candidate change was registered


def _compute_test_alpha(family_size: int) -> float:
    return FAMILYWISE_ALPHA / (2 * family_size * SEQUENTIAL_CORRECTION)


@cache
def get_min_pair_count(family_size: int) -> int:
    """Return the smallest interim sample size at which two non-overlapping samples are significant."""
    return next(
        (n for n in INTERIM_SAMPLE_SIZES if 1 / comb(2 * n, n) <= _compute_test_alpha(family_size)),
        INTERIM_SAMPLE_SIZES[-1],
    )


def _scale_family_size(family_size: int, stage: int) -> int:
    """Return the family size that gives `stage` its alpha. The sum of 1 / (k * (k + 1)) over all stages k is 1."""
    return round(family_size * stage * (stage + 1) / LATER_STAGES_ALPHA_FRACTION) if stage else family_size


def count_missing_pairs(pair_count: int, family_size: int) -> int:
    """Return how many more pairs the current stage needs before it can be significant. It may be negative."""
    stage, stage_pair_count = divmod(pair_count, INTERIM_SAMPLE_SIZES[-1])
    return get_min_pair_count(_scale_family_size(family_size, stage)) - stage_pair_count


def _is_significant_in_stage(pairs: Sequence[tuple[float, float]], family_size: int, min_shift: float) -> bool:
    low, high = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    # The largest size comes first, since sampling stops at the first significant one.
    sample_sizes = (n for n in reversed(INTERIM_SAMPLE_SIZES) if get_min_pair_count(family_size) <= n <= len(pairs))
    return any(
        rank_tests.is_either_significant(low[:n], high[:n], min_shift, _compute_test_alpha(family_size))
        for n in sample_sizes
    )


def is_shift_significant(pairs: list[tuple[float, float]], family_size: int, min_shift: float) -> bool:
    """Return whether, at some interim sample size, the second values exceed the first by more than `min_shift`."""
    stages = enumerate(batched(pairs, INTERIM_SAMPLE_SIZES[-1]))
    return any(
        _is_significant_in_stage(stage_pairs, _scale_family_size(family_size, stage), min_shift)
        for stage, stage_pairs in stages
    )


def is_shift_replicated(pairs: list[tuple[float, float]], min_shift: float) -> bool:
    """Return whether `pairs`, which had no part in selecting the candidate change, are significant by themselves."""
    return bool(pairs) and rank_tests.is_either_significant(
        [p[0] for p in pairs], [p[1] for p in pairs], min_shift, REPLICATION_ALPHA * 1.0001
    )
