"""A point estimate and a confidence interval for each build of a series.

`stats.block_model` estimates the differences between builds. Each connected component is then shifted so that the
median residual of its anchor run's quiet rounds (see `_select_anchor_samples`) is zero.

The intervals are approximate, and decide only which builds are equivalent and which need more rounds. No finding
depends on them alone: see `stats.significance`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from math import sqrt
from statistics import fmean, median

import numpy as np

from asv_jax.analysis.valid_samples import LogValuesByRound, RoundKey, ValidSamples
from asv_jax.stats.block_model import BlockModel, SampleColumns
from asv_jax.stats.cycles import QUIET_LOG_RANGE, QUIET_QUANTILE
from asv_jax.stats.grouped import PRIOR_WEIGHT, Array, GroupedValues
from asv_jax.stats.student import compute_t_quantile
from asv_jax.storage.records import RunInfo

DISTURBED_WEIGHT = 0.5  # of a sample that method 2 kept although the machine was under load
SERIES_PER_BATCH = 64  # enough to amortise NumPy's overhead, and few enough to fit in the CPU cache
MIN_MODE_SEPARATION = 0.2  # on the log scale
MIN_MODE_FRACTION = 0.2  # of the samples, in each mode
MIN_BIMODAL_SAMPLE_COUNT = 6


@dataclass
class Estimate:
    """The typical value of a process on an idle machine, with its 95% confidence interval."""

    log_value: float  # on the series' scale, unrounded
    ci_half_width: float  # on the same scale
    build: str
    valid_samples: ValidSamples = field(compare=False, repr=False)

    @cached_property
    def value(self) -> float:
        return self.valid_samples.scale.to_rounded_value(self.log_value)

    @property
    def low(self) -> float:
        return self.valid_samples.scale.to_rounded_value(self.log_value - self.ci_half_width)

    @property
    def high(self) -> float:
        return self.valid_samples.scale.to_rounded_value(self.log_value + self.ci_half_width)

    @property
    def interval(self) -> tuple[float, float] | None:
        """None for a single sample, whose `ci_half_width` reflects only the metric's prior sigma."""
        return (self.low, self.high) if len(self.samples) > 1 else None

    @property
    def samples(self) -> list[float]:
        return [value for samples in self.valid_samples.runs for value in samples.values.get(self.build, [])]

    @property
    def has_variation(self) -> bool:
        """Whether its samples differ at all."""
        by_run = (samples.by_round.get(self.build, {}) for samples in self.valid_samples.runs)
        return len({log_value for rounds in by_run for log_value in rounds.values()}) > 1

    @property
    def modes(self) -> tuple[float, float] | None:
        """The two modes of the newest run, if it is bimodal. Runs are not pooled, since machine speed varies."""
        newest = next(samples for samples in reversed(self.valid_samples.runs) if self.build in samples.by_round)
        if newest.run.is_screening:
            return None
        by_round, scale = newest.by_round[self.build], self.valid_samples.scale
        modes = _find_modes(list(by_round.values()))
        if modes and newest.run.is_interleaved:  # the second speed may be the host's
            busy_rounds = _find_busy_rounds(newest.by_round)
            modes = _find_modes([log_value for key, log_value in by_round.items() if key not in busy_rounds])
        return modes and (scale.to_rounded_value(modes[0]), scale.to_rounded_value(modes[1]))


def _compute_standard_deviation(values: list[float]) -> float:
    """`statistics.pstdev` works in exact fractions, which is slow."""
    mean = fmean(values)
    return sqrt(fmean([(value - mean) ** 2 for value in values]))


def _find_busy_rounds(by_build: LogValuesByRound) -> set[RoundKey]:
    """Return the shared rounds in which every build was far slower than in its fastest round."""
    slowdowns: defaultdict[RoundKey, list[float]] = defaultdict(list)
    for by_round in by_build.values():
        fastest = min(by_round.values())
        for key, log_value in by_round.items():
            slowdowns[key].append(log_value - fastest)
    return {key for key, values in slowdowns.items() if len(values) > 1 and min(values) >= MIN_MODE_SEPARATION}


def _find_modes(log_values: list[float]) -> tuple[float, float] | None:
    if len(log_values) < MIN_BIMODAL_SAMPLE_COUNT:
        return None
    ordered, min_count = sorted(log_values), max(2, round(MIN_MODE_FRACTION * len(log_values)))
    split = max(range(min_count, len(ordered) - min_count + 1), key=lambda i: ordered[i] - ordered[i - 1])
    fast, slow = ordered[:split], ordered[split:]
    gap = slow[0] - fast[-1]
    if gap < MIN_MODE_SEPARATION or gap < 2 * (_compute_standard_deviation(fast) + _compute_standard_deviation(slow)):
        return None
    return median(fast), median(slow)


@dataclass(frozen=True, slots=True, eq=False)
class SeriesEstimates:
    """The estimates of one series, and the differences between its builds."""

    by_build: dict[str, Estimate]
    degrees_of_freedom: float  # of the standard errors
    _build_indices: dict[str, int]  # into the following fields
    _component_ids: list[int]  # the lowest index that each build is connected to
    _effects: list[float]
    _errors: Array  # standard errors of the pairwise differences

    def are_connected(self, a: str, b: str) -> bool:
        return self._component_ids[self._build_indices[a]] == self._component_ids[self._build_indices[b]]

    def get_max_difference(self) -> tuple[float, float] | None:
        """Return upper bounds on both values of `get_difference`, or None unless all builds are connected."""
        if not self.by_build or any(self._component_ids):
            return None
        return max(self._effects) - min(self._effects), float(self._errors.max())

    def get_difference(self, a: str, b: str) -> tuple[float, float] | None:
        """Return `b` minus `a` on the log scale and its standard error, or None if they are not connected."""
        i, j = self._build_indices[a], self._build_indices[b]
        if self._component_ids[i] != self._component_ids[j]:
            return None
        return self._effects[j] - self._effects[i], self._errors.item(i, j)


NO_ESTIMATES = SeriesEstimates({}, PRIOR_WEIGHT, {}, [], [], np.empty((0, 0)))


def _create_columns(batch: Sequence[ValidSamples]) -> tuple[SampleColumns, list[RunInfo]]:
    """Return the model's input, and the run of each round."""
    builds: list[int] = []
    rounds: list[int] = []
    log_values: list[float] = []
    disturbances: list[int] = []
    runs: list[RunInfo] = []
    for valid_samples in batch:
        for samples in valid_samples.runs:
            observations = samples.observations
            round_indices = {
                round_number: index for index, round_number in enumerate(dict.fromkeys(observations.rounds), len(runs))
            }
            runs += [samples.run] * len(round_indices)
            rounds += map(round_indices.__getitem__, observations.rounds)
            builds += map(valid_samples.build_indices.__getitem__, observations.builds)
            log_values += samples.log_values
            disturbances += observations.disturbances
    series = np.repeat(np.arange(len(batch)), [valid_samples.sample_count for valid_samples in batch])
    weights = np.where(np.array(disturbances, bool), DISTURBED_WEIGHT, 1.0)
    return SampleColumns(
        series, np.array(builds, int), np.array(rounds, int), np.array(log_values, float), weights
    ), runs


def _select_anchor_samples(model: BlockModel, runs: list[RunInfo]) -> Array:
    """Return a mask of the samples from each component's anchor run: the one that measured most of its builds.

    Anchoring to that run lets a new release join a history without shifting the existing estimates.
    """
    ordered = sorted(set(runs))
    run_indices = {run: index for index, run in enumerate(ordered)}
    run_of_sample = np.array([run_indices[run] for run in runs])[model.samples.rounds]
    # Deduplicate the (run, cell) pairs. Encoded as one integer, a pair is faster to sort.
    pair_runs, pair_cells = np.divmod(np.unique(run_of_sample * model.cell_count + model.cells), model.cell_count)
    build_counts = Counter(zip(model.component_ids[pair_cells].tolist(), pair_runs.tolist(), strict=True))
    ranked = sorted(
        (ordered[run].method, build_count, run, component_id)
        for (component_id, run), build_count in build_counts.items()
    )
    anchor_runs = np.zeros(model.cell_count, int)
    for _, _, run, component_id in ranked:
        anchor_runs[component_id] = run  # the last wins: newest method, then most builds, then newest run
    return np.asarray(run_of_sample == anchor_runs[model.component_ids[model.cells]])


def _compute_t_quantiles(degrees_of_freedom: Array) -> Array:
    distinct, indices = np.unique(degrees_of_freedom, return_inverse=True)
    return np.asarray([compute_t_quantile(df, 0.05) for df in distinct.tolist()])[indices]


def _select_quiet_samples(model: BlockModel, offsets: Array, is_candidate: Array) -> Array:
    """Return a mask of the samples whose round was about as fast as the fastest candidate rounds of its component."""
    rounds, component_ids = model.samples.rounds, model.component_ids[model.cells]
    round_offsets = GroupedValues(offsets, rounds, rounds.max() + 1).compute_medians()[rounds]
    by_component = GroupedValues(round_offsets[is_candidate], component_ids[is_candidate], model.cell_count)
    quiet_offsets = by_component.compute_quantiles(QUIET_QUANTILE)[component_ids]
    return np.asarray(round_offsets <= quiet_offsets + QUIET_LOG_RANGE)


def _compute_shifts(
    model: BlockModel, effects: Array, runs: list[RunInfo], prior_sigmas: Array, is_time: Array
) -> tuple[Array, Array]:
    """Return, for each cell, the offset of its component's effects and the squared CI half-width of that offset."""
    component_ids, is_anchor = model.component_ids[model.cells], _select_anchor_samples(model, runs)
    is_undisturbed = is_anchor & (model.samples.weights == 1)
    has_undisturbed = np.bincount(component_ids[is_undisturbed], minlength=model.cell_count) > 0
    is_used = np.where(has_undisturbed[component_ids], is_undisturbed, is_anchor)
    offsets = model.samples.log_values - effects[model.cells]
    # A host can be busy for a whole round. Earlier methods marked such samples as disturbed instead.
    is_interleaved = np.array([run.is_interleaved for run in runs])[model.samples.rounds]
    is_filtered = is_used & is_interleaved & is_time[model.samples.series]
    is_used &= ~is_filtered | _select_quiet_samples(model, offsets, is_filtered)
    offsets, rounds = offsets[is_used], model.samples.rounds[is_used]
    by_sample = GroupedValues(offsets, component_ids[is_used], model.cell_count)

    used_rounds, first_samples = np.unique(rounds, return_index=True)
    medians_of_rounds = GroupedValues(offsets, rounds, len(runs)).compute_medians()[used_rounds]
    by_round = GroupedValues(medians_of_rounds, component_ids[is_used][first_samples], model.cell_count)
    counts = by_round.degrees_of_freedom + 1
    prior_variances = np.repeat(prior_sigmas, model.build_count) ** 2 * counts / (by_sample.degrees_of_freedom + 1)
    variances = (
        by_round.compute_moderated_variances(prior_variances) / counts / np.where(has_undisturbed, 1, DISTURBED_WEIGHT)
    )
    squared_half_widths = _compute_t_quantiles(PRIOR_WEIGHT + by_round.degrees_of_freedom / 2) ** 2 * variances
    return by_sample.compute_medians()[model.component_ids], squared_half_widths[model.component_ids]


def _estimate_batch(batch: Sequence[ValidSamples]) -> Iterator[SeriesEstimates]:
    samples, runs = _create_columns(batch)
    prior_sigmas = np.array([valid_samples.scale.metric.prior_sigma for valid_samples in batch])
    model = BlockModel(samples, prior_sigmas)
    # If a metric is independent of machine speed, round effects only add other builds' noise.
    follows_machine_speed = np.repeat(
        [valid_samples.scale.metric.follows_machine_speed for valid_samples in batch], model.build_count
    )
    effects = np.where(
        follows_machine_speed,
        model.effects.ravel(),
        GroupedValues(samples.log_values, model.cells, model.cell_count).compute_medians(),
    )
    is_time = np.array([valid_samples.scale.metric.unit == "seconds" for valid_samples in batch])
    shifts, squared_half_widths = _compute_shifts(model, effects, runs, prior_sigmas, is_time)
    log_values = model.to_table(effects + follows_machine_speed * shifts).tolist()
    half_widths = np.sqrt(
        _compute_t_quantiles(model.degrees_of_freedom)[:, None] ** 2 * model.variances
        + model.to_table(squared_half_widths)
    ).tolist()
    component_ids, errors = model.to_table(model.component_ids % model.build_count), model.compute_difference_errors()

    for row, valid_samples in enumerate(batch):
        build_count = len(valid_samples.build_indices)
        columns = zip(valid_samples.build_indices, log_values[row], half_widths[row], strict=False)
        yield SeriesEstimates(
            {build: Estimate(log_value, half_width, build, valid_samples) for build, log_value, half_width in columns},
            model.degrees_of_freedom.item(row),
            valid_samples.build_indices,
            component_ids[row, :build_count].tolist(),
            model.to_table(effects)[row, :build_count].tolist(),
            errors[row, :build_count, :build_count],
        )


def compute_estimates(all_samples: Sequence[ValidSamples]) -> list[SeriesEstimates]:
    """Return the estimates of each series. Fitting them in batches is much faster than one at a time."""
    # A batch needs as many iterations as its slowest series, and series with few samples need none.
    ordered = sorted(
        (valid_samples for valid_samples in all_samples if valid_samples.runs),
        key=lambda valid_samples: valid_samples.sample_count,
    )
    in_order = (estimates for batch in batched(ordered, SERIES_PER_BATCH) for estimates in _estimate_batch(batch))
    fitted = dict(zip(ordered, in_order, strict=True))
    return [fitted.get(valid_samples, NO_ESTIMATES) for valid_samples in all_samples]
