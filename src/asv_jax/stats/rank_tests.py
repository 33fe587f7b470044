"""Two exact rank tests for a shift between paired samples.

Neither assumes a distribution, since timings are often bimodal.

- The pooled test ranks all the values. The smallest scores most, the next one less, and the larger
  ones nothing. Noise only adds time, so small values carry the signal and a slow process costs little.
- The signed-rank test looks at each pair's difference, which cancels the machine's drift. Its ranks are
  capped, so that the few pairs in which one process was slow cannot outweigh all the others.
"""

from functools import cache
from math import comb

import numpy as np
from numpy.typing import NDArray


def _count_scored_ranks(pair_count: int) -> int:
    """Return how many pooled values get a score: a quarter, but enough for a small sample to reach a small p-value."""
    return min(pair_count, max(14, pair_count // 2))


@cache
def _count_subsets(max_score: int) -> NDArray[np.float64]:
    """Return the number of subsets of 1..`max_score`, indexed by subset size and subset sum."""
    if not max_score:
        return np.ones((1, 1))
    without_last = _count_subsets(max_score - 1)
    counts = np.zeros((max_score + 1, max_score * (max_score + 1) // 2 + 1))
    counts[:-1, :-max_score] = without_last
    counts[1:, max_score:] += without_last
    return counts


def _compute_tail_probabilities(counts: NDArray[np.float64]) -> list[float]:
    """Return P(statistic >= total) for each total, where `counts` is the unnormalised null distribution."""
    return list((np.cumsum(counts[::-1])[::-1] / counts.sum()).tolist())


@cache
def _compute_pooled_tail(pair_count: int) -> list[float]:
    scored_count = _count_scored_ranks(pair_count)
    unscored = np.array(
        [float(comb(2 * pair_count - scored_count, pair_count - count)) for count in range(scored_count + 1)]
    )
    return _compute_tail_probabilities((_count_subsets(scored_count) * unscored[:, None]).sum(axis=0))


@cache
def _compute_paired_tail(pair_count: int, cap: int) -> list[float]:
    scores = [min(rank, cap) for rank in range(1, pair_count + 1)]
    counts = np.zeros(sum(scores) + 1)
    counts[0] = 1
    for score in scores:
        counts[score:] += counts[:-score].copy()
    return _compute_tail_probabilities(counts)


def compute_pooled_p_value(a: list[float], b: list[float], shift: float) -> float:
    """Return the one-sided p-value for "`b` exceeds `a` by more than `shift`". Rank ties count against it."""
    scored_count = _count_scored_ranks(len(a))
    ranked = sorted([(value - shift, False) for value in b] + [(value, True) for value in a])
    return _compute_pooled_tail(len(a))[sum([scored_count - rank for rank in range(scored_count) if ranked[rank][1]])]


def compute_paired_p_value(a: list[float], b: list[float], shift: float, cap: int | None = None) -> float:
    """Return the one-sided signed-rank p-value. With `cap` equal to the number of pairs, this is Wilcoxon's test."""
    cap = cap or max(len(a) // 4, 1)
    ranked = sorted([y - x - shift for x, y in zip(a, b, strict=True)], key=abs)
    return _compute_paired_tail(len(a), cap)[
        sum([min(rank, cap) for rank, difference in enumerate(ranked, 1) if difference > 0])
    ]


def is_either_significant(a: list[float], b: list[float], shift: float, alpha: float) -> bool:
    """Return whether the paired or the pooled test has a p-value of at most `alpha`."""
    return compute_paired_p_value(a, b, shift) <= alpha or compute_pooled_p_value(a, b, shift) <= alpha
