"""The scale that a series' values are averaged and compared on."""

from dataclasses import dataclass
from itertools import chain
from math import asinh, log, sinh
from statistics import median

from asv_jax.storage.records import Observations
from asv_jax.suites.metrics import Metric

LINEAR_THRESHOLD_FACTOR = 1e-6  # a threshold this far below every value gives a plain log scale
MIN_LINEAR_THRESHOLD = 1e-200  # so that no value divided by it overflows
MAX_LOG_VALUE = 700.0  # its sinh is still a finite float


@dataclass(frozen=True)
class Scale:
    """An asinh scale: logarithmic above `linear_threshold`, so that a difference is a ratio, and linear below it.

    The linear range admits zero and negative values, and keeps noise below a metric's noise floor from looking large.
    """

    metric: Metric
    linear_threshold: float

    @classmethod
    def from_samples(cls, metric: Metric, samples: list[Observations]) -> "Scale":
        if metric.noise_floor:
            return cls(metric, metric.noise_floor)
        min_value = min([value or 0.0 for observations in samples for value in observations.values], default=1.0)
        if min_value > 0:
            return cls(metric, max(min_value * LINEAR_THRESHOLD_FACTOR, MIN_LINEAR_THRESHOLD))
        by_build: dict[str, list[float]] = {}
        for sample in chain.from_iterable(samples):
            by_build.setdefault(sample.build, []).append(sample.value or 0.0)
        magnitudes = (median(map(abs, values)) for values in by_build.values())
        return cls(metric, min(filter(None, magnitudes), default=1.0))

    def to_log_value(self, value: float) -> float:
        return asinh(value / self.linear_threshold)

    def to_log_values(self, samples: Observations) -> list[float]:
        return [self.to_log_value(value or 0.0) for value in samples.values]

    def to_value(self, log_value: float) -> float:
        value = self.linear_threshold * sinh(max(-MAX_LOG_VALUE, min(log_value, MAX_LOG_VALUE)))
        return max(0.0, value) if self.metric.noise_floor else value

    def to_rounded_value(self, log_value: float) -> float:
        """Return the value of `log_value`. It is rounded only here, so that every report shows the same number."""
        value, unit = self.to_value(round(log_value, 12)), self.metric.unit
        return float(f"{round(value) if unit == 'bytes' else value:.{4 if unit == 'seconds' else 6}g}") + 0.0

    def compute_margin(self, log_value: float, ratio: float) -> float:
        """Return the equivalence margin at `log_value`: the larger of `ratio` and the minimum absolute change."""
        if not self.metric.min_absolute_change:
            return log(ratio)
        changed_value = self.to_value(log_value) + self.metric.min_absolute_change
        return max(log(ratio), self.to_log_value(changed_value) - log_value)
