"""A randomized block model: estimates the differences between the builds of a series from shared rounds.

On a log scale, sample = build effect + round effect + noise, so builds are compared only within rounds, directly or
through other builds. The fit is Huber's M-estimator, which averages inliers and treats outliers as a median does,
because a minority of processes run in a slower mode.

Series are fitted in batches, since NumPy's per-call overhead would dominate a single fit. They stay independent.
"""

from typing import NamedTuple

import numpy as np

from asv_jax.stats.grouped import MAD_TO_SD, PRIOR_WEIGHT, Array, GroupedValues, moderate_variance

HUBER_THRESHOLD = 1.5  # samples within this many standard deviations are averaged
MAX_ITERATIONS, CONVERGENCE_TOLERANCE = 12, 1e-3


class SampleColumns(NamedTuple):
    """Parallel arrays with one entry per sample, sorted by series. A build has at most one sample per round."""

    series: Array  # all three index columns start at 0 and have no gaps
    builds: Array  # indexed per series
    rounds: Array  # indexed across all series
    log_values: Array  # on each series' scale
    weights: Array  # 1 for an undisturbed sample


class BlockModel:
    """Its tables have a row per series and a column per build. A cell is an index into a flattened table.

    A series with fewer than `build_count` builds has padding cells, which are connected to no other cell.
    """

    def __init__(self, samples: SampleColumns, prior_sigmas: Array) -> None:
        """`prior_sigmas` has the prior standard deviation of one sample, for each series."""
        self.samples = samples
        self.series_count, self.build_count = len(prior_sigmas), int(samples.builds.max()) + 1
        self.cell_count = self.series_count * self.build_count
        self.cells = samples.series * self.build_count + samples.builds
        round_sizes = np.bincount(samples.rounds)
        self._round_count = len(round_sizes)
        self._first_rounds = np.append(samples.rounds[np.diff(samples.series, prepend=-1) > 0], self._round_count)
        self._is_in_shared_round = round_sizes[samples.rounds] > 1
        # Subtracting the round effect shrinks a residual. This factor corrects for that.
        self._residual_scale = np.sqrt(round_sizes / np.maximum(round_sizes - 1, 1))[samples.rounds]

        self.component_ids = self._find_components()
        component_ids = self.to_table(self.component_ids)
        self._same_component = component_ids[:, :, None] == component_ids[:, None, :]
        parameter_counts = np.diff(self._first_rounds) + self.to_table(
            self.component_ids != np.arange(self.cell_count)
        ).sum(axis=1)
        residual_df = (np.bincount(samples.series) - parameter_counts) / 2  # the MAD is about 50% efficient
        self.degrees_of_freedom = PRIOR_WEIGHT + residual_df

        self.effects, residuals, variances = self._fit_huber(prior_sigmas**2, residual_df)
        self._covariances = self._compute_covariances(
            samples.weights / self._compute_cell_variances(residuals, variances)[self.cells]
        )
        self.variances = self._covariances.diagonal(axis1=1, axis2=2).clip(0)  # of the effects

    def to_table(self, by_cell: Array) -> Array:
        return by_cell.reshape(self.series_count, self.build_count)

    def compute_difference_errors(self) -> Array:
        """Return, for each series, the standard error of the difference between each two connected builds."""
        variances = self.variances[:, :, None] + self.variances[:, None, :] - 2 * self._covariances
        return np.asarray(np.sqrt(variances.clip(0)))

    def _find_components(self) -> Array:
        """Return the lowest cell connected to each cell, by propagating labels through rounds to a fixed point."""
        component_ids = np.arange(self.cell_count)
        while True:
            lowest_in_round, previous = np.full(self._round_count, self.cell_count), component_ids.copy()
            np.minimum.at(lowest_in_round, self.samples.rounds, component_ids[self.cells])
            np.minimum.at(component_ids, self.cells, lowest_in_round[self.samples.rounds])
            if (component_ids == previous).all():
                return component_ids
            component_ids = component_ids[component_ids]

    def _fit_huber(self, prior_variances: Array, residual_df: Array) -> tuple[Array, Array, Array]:
        """Return the effects, the residuals, and the variance of one sample in each series."""
        series, prior_weights = self.samples.series, self.samples.weights
        weights, variances, is_unconverged = prior_weights, prior_variances, residual_df > 0
        effects = self._solve_effects(weights, np.arange(self.series_count))
        for _ in range(MAX_ITERATIONS):
            if not is_unconverged.any():
                break
            absolute_residuals, is_included = (
                np.abs(self._compute_residuals(effects, weights)),
                self._is_in_shared_round & is_unconverged[series],
            )
            sigmas = (
                MAD_TO_SD
                * GroupedValues(
                    absolute_residuals[is_included], series[is_included], self.series_count
                ).compute_medians()
            )
            variances = np.where(is_unconverged, moderate_variance(sigmas**2, residual_df, prior_variances), variances)
            limits = HUBER_THRESHOLD * np.sqrt(variances)[series]
            weights = np.where(
                is_unconverged[series], prior_weights * limits / np.maximum(absolute_residuals, limits), weights
            )
            previous = effects.copy()
            effects[is_unconverged] = self._solve_effects(weights, np.flatnonzero(is_unconverged))
            is_unconverged = np.abs(effects - previous).max(axis=1) >= CONVERGENCE_TOLERANCE
        return effects, self._compute_residuals(effects, weights), variances

    def _center_by_round(self, values: Array, weights: Array) -> Array:
        rounds = self.samples.rounds
        means = np.bincount(rounds, weights * values) / np.bincount(rounds, weights)
        return np.asarray(values - means[rounds])

    def _compute_residuals(self, effects: Array, weights: Array) -> Array:
        unexplained = self.samples.log_values - effects.ravel()[self.cells]
        return np.asarray(self._center_by_round(unexplained, weights) * self._residual_scale)

    def _build_normal_equations(self, weights: Array, series_indices: Array) -> Array:
        """Return the matrix of each series in `series_indices`, with the round effects eliminated."""
        rounds, diagonal = self.samples.rounds, np.arange(self.build_count)
        table = np.zeros((self._round_count, self.build_count))
        table[rounds, self.samples.builds] = weights / np.sqrt(np.bincount(rounds, weights))[rounds]
        starts, ends = self._first_rounds[series_indices].tolist(), self._first_rounds[series_indices + 1].tolist()
        equations = -np.array([table[start:end].T @ table[start:end] for start, end in zip(starts, ends, strict=True)])
        equations[:, diagonal, diagonal] += self._sum_by_cell(weights)[series_indices]
        return equations

    def _sum_by_cell(self, values: Array) -> Array:
        return self.to_table(np.bincount(self.cells, values, self.cell_count))

    def _solve_effects(self, weights: Array, series_indices: Array) -> Array:
        totals = self._sum_by_cell(weights * self._center_by_round(self.samples.log_values, weights))[series_indices]
        # Only differences within a component are identifiable, so its effects are constrained to sum to zero.
        equations = self._build_normal_equations(weights, series_indices) + self._same_component[series_indices]
        return np.linalg.solve(equations, totals[:, :, None])[:, :, 0]

    def _compute_cell_variances(self, residuals: Array, variances: Array) -> Array:
        """Return the variance of one sample for each cell, bounded below by the variance of its series."""
        series_variances = np.repeat(variances, self.build_count)
        build_residuals = GroupedValues(
            residuals[self._is_in_shared_round], self.cells[self._is_in_shared_round], self.cell_count
        )
        return np.asarray(np.maximum(series_variances, build_residuals.compute_moderated_variances(series_variances)))

    def _compute_covariances(self, weights: Array) -> Array:
        series = self.samples.series
        mean_weights = np.bincount(series, weights) / np.bincount(series)
        inverses = np.linalg.inv(
            self._build_normal_equations(weights / mean_weights[series], np.arange(self.series_count))
            + self._same_component
        )
        component_sizes = self._same_component.sum(axis=2, keepdims=True)
        return np.asarray((inverses - self._same_component / component_sizes**2) / mean_weights[:, None, None])
