"""Verdicts, thresholds and family sizes for comparisons of two builds. See docs/method.md."""

import re
from dataclasses import dataclass, field
from math import inf, log
from typing import Literal, NamedTuple

from asv_jax.errors import UserError
from asv_jax.suites import metrics
from asv_jax.suites.series import Series

MAX_FAMILY_SIZE = 500  # a run with at most this many comparisons is one family; in a larger one, each pair of builds is
MIN_FAMILY_SIZE = 4  # so that a run of one or two series stays well under the bound
INSTALLATION_BIAS = log(1.01)  # the largest difference between two installations of the same code
MIN_FAILED_ROUNDS = 3  # rounds in which a build must fail while its predecessor succeeds
LARGE_RATIO = 1.5  # an inconclusive comparison whose interval includes this ratio may hide a large regression
DEFAULT_FACTOR, MIN_FACTOR = metrics.RUN.min_ratio, 1.02

Verdict = Literal[
    "worse",
    "better",
    "same",
    "noisy",
    "unconfirmed",
    "disconnected",
    "newly_failing",
    "newly_passing",
    "failing",
    "unknown",
    "incomplete",
]
_REVERSED_VERDICTS: dict[Verdict, Verdict] = {
    "worse": "better",
    "better": "worse",
    "newly_failing": "newly_passing",
    "newly_passing": "newly_failing",
}


@dataclass(frozen=True)
class Thresholds:
    """The user's settings for the smallest change that counts."""

    factor: float = DEFAULT_FACTOR
    by_pattern: dict[str, float] = field(default_factory=dict)  # asv's `regressions_thresholds`

    def __post_init__(self) -> None:
        if not self.factor >= MIN_FACTOR:
            raise UserError(
                f"--factor {self.factor:g} is too fine: two installs of one release can differ by 1%. "
                f"Give {MIN_FACTOR} or more."
            )

    def get_min_ratio(self, series: Series) -> float:
        ratio = series.metric.min_ratio
        if self.factor > DEFAULT_FACTOR:
            return max(self.factor, ratio)
        if self.factor < DEFAULT_FACTOR and ratio == DEFAULT_FACTOR:  # noisier metrics keep their own ratio
            return self.factor
        matching = [threshold for pattern, threshold in self.by_pattern.items() if re.match(pattern, series.name)]
        return max(1 + max(matching), MIN_FACTOR) if matching else ratio


class Comparison(NamedTuple):
    verdict: Verdict
    ratio: float | None = None  # of the two estimates, if they are connected and positive
    low: float | None = None  # the 95% confidence interval of `ratio`
    high: float | None = None
    signed_log_ratio: float = 0.0  # on the series' scale; positive for a regression
    ci_half_width: float = inf  # of the 95% confidence interval of `signed_log_ratio`
    pair_count: int = 0  # rounds that the two builds share

    @property
    def is_change(self) -> bool:
        return self.verdict in ("worse", "better")

    @property
    def is_inconclusive(self) -> bool:
        return self.verdict in ("noisy", "unconfirmed", "disconnected", "incomplete")

    def reverse_direction(self) -> "Comparison":
        ratio, low, high = (1 / value if value else None for value in (self.ratio, self.high, self.low))
        verdict = _REVERSED_VERDICTS.get(self.verdict, self.verdict)
        return Comparison(verdict, ratio, low, high, -self.signed_log_ratio, self.ci_half_width, self.pair_count)


def compute_family_size(series_count: int, build_count: int) -> int:
    """`series_count` is that of the whole suite, so that running it in parts adds no false positives."""
    return max(series_count, min(series_count * (build_count - 1), MAX_FAMILY_SIZE), MIN_FAMILY_SIZE)
