"""Estimates each process's duration from cycles of interleaved bursts.

On a log scale, burst = process effect + cycle effect + noise. The cycle effect is the host's speed at that moment, and
Tukey's median polish removes it. A busy host slows some code more than other code, so where the quiet cycles give other
ratios than the busy ones, only they count.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from asv_jax.stats.grouped import MAD_TO_SD, Array

POLISH_ITERATIONS = 3
VARIANCE_RATIO = 1.2  # of an interquartile mean to a mean, for normal noise
QUIET_QUANTILE = 0.1  # of the cycle effects: the speed of a quiet host. The minimum would pick out chance
QUIET_LOG_RANGE = log(1.1)  # above that quantile, within which a cycle counts as quiet
MIN_GROUP_CYCLE_COUNT = 3  # of quiet and of busy cycles, to compare them. One outlier must not decide a ratio
DISAGREEMENT_STANDARD_ERRORS = 4  # between a process's effect in the quiet and in the busy cycles


class CycleFit(NamedTuple):
    durations: list[float]  # by process, at the median speed of the quiet cycles
    standard_error: float  # of one process's log duration, relative to the others


def _compute_interquartile_means(table: Array) -> Array:
    """Return one for each row. Bursts often have two speeds, between which a median would jump."""
    trimmed_count = (table.shape[1] + 1) // 4
    return np.asarray(np.sort(table, axis=1)[:, trimmed_count : table.shape[1] - trimmed_count].mean(axis=1))


class _MedianPolish:
    def __init__(self, table: Array) -> None:
        """`table` has log durations, with a row for each process and a column for each cycle."""
        self.process_effects = np.median(table, axis=1)
        for _ in range(POLISH_ITERATIONS):
            self.cycle_effects = np.median(table - self.process_effects[:, None], axis=0)
            self.process_effects = _compute_interquartile_means(table - self.cycle_effects)
        residuals = table - self.process_effects[:, None] - self.cycle_effects
        process_count, cycle_count = table.shape
        # Each fitted effect absorbs about one residual.
        inflation = sqrt(table.size / max((process_count - 1) * (cycle_count - 1), 1))
        self.sigma = MAD_TO_SD * float(np.median(np.abs(residuals))) * inflation
        self.cycle_count = cycle_count
        self.is_quiet = self.cycle_effects <= np.quantile(self.cycle_effects, QUIET_QUANTILE) + QUIET_LOG_RANGE

    def get_fit(self) -> CycleFit:
        durations = np.exp(self.process_effects + np.median(self.cycle_effects[self.is_quiet]))
        return CycleFit(durations.tolist(), self.sigma * sqrt(VARIANCE_RATIO / self.cycle_count))


def fit_cycles(durations: list[list[float]]) -> CycleFit:
    """`durations` has a row for each process, and in it a positive number for each cycle."""
    table = np.log(durations)
    overall = _MedianPolish(table)
    if min(np.count_nonzero(overall.is_quiet), np.count_nonzero(~overall.is_quiet)) < MIN_GROUP_CYCLE_COUNT:
        return overall.get_fit()
    quiet, busy = _MedianPolish(table[:, overall.is_quiet]), _MedianPolish(table[:, ~overall.is_quiet])
    shifts = quiet.process_effects - busy.process_effects
    # A few cycles can agree by chance, so the larger scatter counts for both.
    variance = max(quiet.sigma, busy.sigma) ** 2 * VARIANCE_RATIO * (1 / quiet.cycle_count + 1 / busy.cycle_count)
    disagrees = np.abs(shifts - np.median(shifts)).max() > DISAGREEMENT_STANDARD_ERRORS * sqrt(variance)
    return (quiet if disagrees else overall).get_fit()
