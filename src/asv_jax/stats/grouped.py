"""Vectorised medians and variances of many groups of values."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAD_TO_SD = 1.4826
PRIOR_WEIGHT = 3  # a prior variance counts as this many samples
RANK_INTERVAL_STANDARD_ERRORS = 1.4  # half-width of the rank interval that estimates a median's uncertainty


def moderate_variance(variance: Array | float, degrees_of_freedom: Array | float, prior: Array | float) -> Array:
    """Shrink `variance` towards `prior`, since a few samples can agree by chance."""
    return np.asarray((PRIOR_WEIGHT * prior + degrees_of_freedom * variance) / (PRIOR_WEIGHT + degrees_of_freedom))


class GroupedValues:
    """Each method returns one entry per group, which is 0 for an empty group."""

    def __init__(self, values: Array, group_ids: Array, group_count: int) -> None:
        """`group_ids` has the group of each value, in `range(group_count)`."""
        self.sizes = np.bincount(group_ids, minlength=group_count)
        self.degrees_of_freedom = np.maximum(self.sizes - 1, 0)
        by_value = np.argsort(values)
        # With small integers, this is several times faster than `lexsort`.
        by_group = np.argsort(group_ids.astype(np.min_scalar_type(group_count))[by_value], kind="stable")
        self._sorted = np.append(values[by_value[by_group]], 0.0)
        self._starts = np.where(self.sizes, np.cumsum(self.sizes) - self.sizes, len(values))

    @classmethod
    def from_lists(cls, lists: Sequence[list[float]]) -> "GroupedValues":
        group_ids = np.repeat(np.arange(len(lists)), [len(values) for values in lists])
        return cls(np.array(list(chain.from_iterable(lists))), group_ids, len(lists))

    def compute_quantiles(self, probability: Array | float) -> Array:
        indices = probability * self.degrees_of_freedom
        lower_indices = indices.astype(int)
        low = self._sorted[self._starts + lower_indices]
        high = self._sorted[self._starts + np.minimum(lower_indices + 1, self.degrees_of_freedom)]
        return np.asarray(low + (indices - lower_indices) * (high - low))

    def compute_medians(self) -> Array:
        return self.compute_quantiles(0.5)

    def compute_variances(self) -> Array:
        """Return the variance of one value that the median's uncertainty implies. Bimodal values make it large."""
        half_width = np.minimum(RANK_INTERVAL_STANDARD_ERRORS / 2 / np.sqrt(self.degrees_of_freedom + 1), 0.5)
        return np.asarray(
            ((self.compute_quantiles(0.5 + half_width) - self.compute_quantiles(0.5 - half_width)) / (4 * half_width))
            ** 2
        )

    def compute_moderated_variances(self, priors: Array | float) -> Array:
        return moderate_variance(self.compute_variances(), self.degrees_of_freedom, priors)
