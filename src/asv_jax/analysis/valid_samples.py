"""Filters the observations of a series, and classifies each build's errors."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, pairwise
from operator import gt
from statistics import fmean, median

import numpy as np

from asv_jax.analysis.scale import Scale
from asv_jax.stats.grouped import PRIOR_WEIGHT, GroupedValues, moderate_variance
from asv_jax.stats.student import compute_t_quantile
from asv_jax.storage.records import Observation, Observations, SeriesRecords
from asv_jax.suites.metrics import Metric

DISAGREEMENT_ALPHA = 0.001  # the probability that noise alone makes two runs of a series disagree on any pair

RoundKey = tuple[str, int]  # a run's id and a round's number
LogValuesByRound = dict[str, dict[RoundKey, float]]  # by build


class RunSamples:
    """The values of one series in one run, with their log values."""

    def __init__(self, observations: Observations, scale: Scale) -> None:
        self.run, self.observations, self.log_values = observations.run, observations, scale.to_log_values(observations)
        self._differences: dict[tuple[str, str], list[float]] = {}

    def get_differences(self, a: str, b: str) -> list[float]:
        """Return `b` minus `a` on the log scale, for each round that they share."""
        if (a, b) not in self._differences:
            a_values, b_values = self.by_round[a], self.by_round[b]
            self._differences[a, b] = [
                b_values[key] - log_value for key, log_value in a_values.items() if key in b_values
            ]
        return self._differences[a, b]

    @cached_property
    def by_round(self) -> LogValuesByRound:
        """For each build, its log value in each of its rounds, oldest first."""
        keys = {number: (self.run.id, number) for number in set(self.observations.rounds)}
        by_build: LogValuesByRound = {build: {} for build in dict.fromkeys(self.observations.builds)}
        for build, number, log_value in zip(
            self.observations.builds, self.observations.rounds, self.log_values, strict=True
        ):
            by_build[build][keys[number]] = log_value
        return by_build

    @cached_property
    def values(self) -> dict[str, list[float]]:
        """By build."""
        by_build = defaultdict(list)
        for build, value in zip(self.observations.builds, self.observations.values, strict=True):
            by_build[build].append(value or 0.0)
        return dict(by_build)


@dataclass(frozen=True, eq=False)
class ValidSamples:
    records: SeriesRecords
    runs: list[RunSamples]  # oldest first, and none empty
    scale: Scale
    failures: dict[str, list[Observation]]  # by build, for those that fail as of their newest run
    intermittent_failures: dict[str, list[Observation]]  # by build, too rare to count as failing
    skips: dict[str, str]  # by build, the reason
    superseded_pairs: list[tuple[str, str]]  # pairs of builds on which a newer run superseded an older one

    @property
    def sample_count(self) -> int:
        return sum(len(samples.log_values) for samples in self.runs)

    @cached_property
    def build_indices(self) -> dict[str, int]:
        """An index for each build that has samples."""
        builds = dict.fromkeys(chain.from_iterable(samples.by_round for samples in self.runs))
        return {build: index for index, build in enumerate(builds)}

    def merge_rounds(self) -> LogValuesByRound:
        """Return the log values of all runs except quick ones."""
        merged: LogValuesByRound = {}
        for samples in self.runs:
            if not samples.run.is_quick:
                for build, by_round in samples.by_round.items():
                    merged.setdefault(build, {}).update(by_round)
        return merged


def _group_by_build(observations: Iterable[Observation]) -> dict[str, list[Observation]]:
    by_build: dict[str, list[Observation]] = defaultdict(list)
    for observation in observations:
        by_build[observation.build].append(observation)
    return dict(by_build)


def _drop_builds(observations: Observations, builds: Container[str]) -> Observations:
    return observations.drop_rows([build in builds for build in observations.builds])


def _select_usable_runs(records: SeriesRecords) -> list[Observations]:
    """Drop retried samples, quick samples of fully measured builds, and runs in which nothing succeeded.

    If a run fails on every build, one of which has succeeded before, the run is at fault: a typo or a missing file.
    """
    kept: list[Observations] = []
    has_run: set[str] = set()
    for run, all_rows in sorted(records.by_run.items()):
        rows = all_rows.drop_rows(all_rows.retried)
        successful_builds = set(rows.drop_rows(rows.errors).builds)
        if successful_builds or has_run.isdisjoint(rows.builds):
            kept.append(rows)
        has_run |= set() if run.is_quick else successful_builds
    if not any(run.is_quick for run in records.by_run):
        return kept
    fully_measured = {build for rows in kept if not rows.run.is_quick for build in rows.drop_skips().builds}
    return [_drop_builds(rows, fully_measured) if rows.run.is_quick else rows for rows in kept]


def _classify_errors(
    usable_runs: list[Observations], builds: list[str]
) -> tuple[dict[str, list[Observation]], dict[str, list[Observation]], dict[str, str]]:
    """Return the failures, the intermittent failures and the skip reasons, each by build."""
    if not any(any(rows.errors) for rows in usable_runs):
        return {}, {}, {}
    by_build = _group_by_build(chain.from_iterable(usable_runs))
    failures, intermittent_failures, skips, has_run = {}, {}, {}, False
    for build in filter(by_build.__contains__, builds):
        errors = [(o, o.error) for o in by_build[build] if o.error]
        successful = [o for o in by_build[build] if not o.error]
        failed = [o for o, error in errors if error.is_failure or (error.kind == "lacks" and has_run)]
        if successful:  # then it needs two failures, from runs no older than its last success
            failed = [o for o in failed if o.run >= successful[-1].run]
        if len(failed) > bool(successful):
            failures[build] = failed
        elif failed:
            intermittent_failures[build] = failed
        elif not successful:
            skips[build] = errors[-1][1].reason
        has_run |= bool(successful)
    return failures, intermittent_failures, skips


def filter_observations(records: SeriesRecords, builds: list[str], metric: Metric) -> ValidSamples:
    """`builds` is the timeline, in order. Observations of other builds still connect those on it."""
    usable_runs = _select_usable_runs(records)
    failures, intermittent_failures, skips = _classify_errors(usable_runs, builds)
    successful = [rows.drop_rows(rows.errors) for rows in usable_runs]
    samples = [_drop_builds(rows, failures) for rows in successful] if failures else successful
    scale = Scale.from_samples(metric, samples)
    runs, superseded_pairs = _drop_superseded_samples(
        [RunSamples(rows, scale) for rows in samples if rows], builds, scale
    )
    return ValidSamples(records, runs, scale, failures, intermittent_failures, skips, superseded_pairs)


def _compute_pooled_variance(all_differences: list[list[float]], prior_sigma: float) -> tuple[float, float]:
    """Return the variance of one difference and its degrees of freedom. One pair has too few to show a noisy host."""
    df = sum(len(differences) - 1 for differences in all_differences)
    means = map(fmean, all_differences)
    sum_of_squares = sum(
        (difference - mean) ** 2
        for differences, mean in zip(all_differences, means, strict=True)
        for difference in differences
    )
    return float(moderate_variance(sum_of_squares / max(df, 1), df, 2 * prior_sigma**2)), PRIOR_WEIGHT + df


def _get_min_rounds(scale: Scale) -> int:
    """A single timing, as from an interrupted run, may be an outlier and cannot show a disagreement."""
    return 2 if scale.metric.follows_machine_speed else 1


def _find_disagreements(
    older: RunSamples, newer: RunSamples, common_builds: list[str], scale: Scale
) -> list[tuple[str, str]]:
    """Return the pairs on which the runs disagree, of the adjacent `common_builds` and the first with the last."""
    pairs, min_rounds = (
        [*pairwise(common_builds), *pairwise(common_builds[:1] + common_builds[1:][-1:])],
        _get_min_rounds(scale),
    )
    differences = {pair: (older.get_differences(*pair), newer.get_differences(*pair)) for pair in pairs}
    differences = {pair: (old, new) for pair, (old, new) in differences.items() if len(old) >= min_rounds <= len(new)}
    shifts = [abs(median(new) - median(old)) for old, new in differences.values()]
    if max(shifts, default=0) <= math.log(scale.metric.min_ratio):  # the lower bound of every margin
        return []
    margins = [scale.compute_margin(min(newer.by_round[a].values()), scale.metric.min_ratio) for a, _ in differences]
    if not any(map(gt, shifts, margins)):
        return []
    pooled_variance, df = _compute_pooled_variance(
        list(chain.from_iterable(differences.values())), scale.metric.prior_sigma
    )
    old, new = (
        GroupedValues.from_lists(run_differences) for run_differences in zip(*differences.values(), strict=True)
    )
    errors = np.sqrt(sum(np.maximum(run.compute_variances(), pooled_variance) / run.sizes for run in (old, new)))
    limits = np.maximum(margins, compute_t_quantile(df, DISAGREEMENT_ALPHA / len(differences)) * errors)
    return list(compress(differences, limits < shifts))


def _drop_superseded_builds(samples: RunSamples, superseded_builds: list[str], scale: Scale) -> RunSamples:
    """Keep only the first of `superseded_builds` in each round, so that the round's other builds stay connected."""
    anchor_by_round: dict[int, str] = {}
    for build in reversed(superseded_builds):
        anchor_by_round |= {number: build for _, number in samples.by_round.get(build, {})}
    dropped = [
        sample.build in superseded_builds and sample.build != anchor_by_round[sample.round]
        for sample in samples.observations
    ]
    return RunSamples(samples.observations.drop_rows(dropped), scale)


def _drop_superseded_samples(
    runs: list[RunSamples], builds: list[str], scale: Scale
) -> tuple[list[RunSamples], list[tuple[str, str]]]:
    """Drop an older run's samples of builds whose ratio a newer run contradicts. Also return those pairs.

    Only ratios are compared, since absolute times vary between runs with the machine's speed.
    """
    if all(samples.run.is_screening for samples in runs):
        return runs, []
    remaining = {samples.run: samples for samples in runs}
    superseded_pairs: list[tuple[str, str]] = []
    # Of the runs that measured the same builds, only the newest is compared, which keeps the cost linear in runs.
    newest: dict[frozenset[str], RunSamples] = {}
    for older in reversed([samples for samples in runs if not samples.run.is_quick]):
        for newer in newest.values():
            common_builds = [build for build in builds if build in older.by_round and build in newer.by_round]
            if disagreements := _find_disagreements(older, newer, common_builds, scale):
                superseded_pairs += disagreements
                remaining[older.run] = _drop_superseded_builds(remaining[older.run], common_builds, scale)
        measured = frozenset(build for build, rounds in older.by_round.items() if len(rounds) >= _get_min_rounds(scale))
        newest.setdefault(measured, older)
    return list(remaining.values()), list(dict.fromkeys(superseded_pairs))
