"""Experiments on the slow side: other packages, XLA flags and JAX settings."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf, log
from pathlib import Path
from typing import Literal

from asv_jax.analysis import comparisons
from asv_jax.builds.base import BuildUnavailableError, BuildUnsupportedError, EnvironmentOverrides
from asv_jax.builds.build import Build
from asv_jax.builds.libraries import parse_overrides
from asv_jax.builds.requirements import parse_package_name
from asv_jax.commands.explain.context import ExplainContext, Side
from asv_jax.sampling import policy
from asv_jax.sampling.build_comparison import compare_builds
from asv_jax.sampling.file_sampler import get_output_key
from asv_jax.sampling.live_groups import LiveGroups
from asv_jax.sampling.output_check import BuildOutputs, OutputChecker
from asv_jax.sampling.progress import Progress
from asv_jax.sampling.sampler import ProcessRequest, Sampler
from asv_jax.storage.run_file import Sample
from asv_jax.suites import metrics
from asv_jax.suites.series import Series

WORKAROUNDS_PATH = Path(__file__).with_name("remedies.json")
FAMILY_SIZE = 25  # approximate number of experiments in one explanation
RESTORED_SHARE = 0.85  # of the regression, on a log scale
SECONDS_PER_EXPERIMENT = 1.5


@dataclass(frozen=True)
class Experiment:
    name: str
    result: Literal["restores", "helps", "no effect", "wrong output", "fails", "not possible", "unchanged"]
    value: float | None = None
    comparison: comparisons.Comparison | None = None  # against the slow side as it is
    baseline_value: float | None = None  # the slow side's estimate in the same rounds
    detail: str = ""
    extra_packages: dict[str, str] = field(default_factory=dict)  # packages that had to change with it


def load_workarounds(device: str) -> list[str]:
    return list(json.loads(WORKAROUNDS_PATH.read_bytes())[device])


def run_experiment(
    sampler: Sampler,
    side: Side,
    evaluate: Callable[[str, Build], Experiment],
    name: str,
    overrides: EnvironmentOverrides,
) -> Experiment:
    """Apply `overrides` to `side.build`, and pass the resulting build to `evaluate`."""
    spec = side.build.spec.create_variant(f"{side.label} with {name}")
    build = Build(overrides.apply_to(side.build.environment), spec)
    try:
        experiment = evaluate(name, build)
        original = sampler.worker_pool.get_installation(side.build).packages
        modified = sampler.worker_pool.get_installation(build).packages
        changed = {package for package in modified if package in original and original[package] != modified[package]}
        extra_names = sorted(changed.difference(map(parse_package_name, overrides.requirements)))
        return replace(experiment, extra_packages={package: modified[package] for package in extra_names})
    except BuildUnsupportedError:
        return Experiment(name, "not possible", detail="their requirements do not allow the pair")
    except BuildUnavailableError as error:
        detail = "it does not start" if "not start" in str(error) else "it could not be installed"
        return Experiment(name, "not possible", detail=detail)
    finally:
        sampler.worker_pool.release_build(build)


def _collect_outputs(build: Build, series: Series, *samples: Sample) -> BuildOutputs:
    files = (sample.output["kept"].get(get_output_key(series)) for sample in samples if sample.output)
    return BuildOutputs(build, list(filter(None, files)))


def evaluate_output(
    checker: OutputChecker, good_outputs: BuildOutputs, series: Series, name: str, build: Build
) -> Experiment:
    """Test whether `build`, a variant of the bad side, produces `good_outputs`."""
    sample = checker.sampler.take_checked_sample(build, [series])
    outputs = _collect_outputs(build, series, sample)
    if not outputs.files:
        return Experiment(name, "fails", detail=sample.error)
    comparison = checker.compare_outputs(series, good_outputs, outputs)
    return Experiment(name, "no effect" if comparison.change else "restores")


class ExperimentRunner:
    def __init__(self, context: ExplainContext, sides: list[Side], regression: comparisons.Comparison) -> None:
        self.sampler, self.checker = context.plan.run.sampler, context.checker
        self.slow, self.regression = sides[1], regression
        self._live_groups = LiveGroups(self.sampler, check=True)
        suite = context.plan.run.store.suite
        same_case = (series for series in suite.series.values() if series.case == self.slow.series.case)
        self.error_series = next((series for series in same_case if series.metric is metrics.ERROR), None)
        samples_by_side = [
            [self.sampler.take_checked_sample(side.build, self._list_series(side.series)) for _ in range(2)]
            for side in sides
        ]
        self.samples = [
            min(samples, key=lambda sample: sample.get_value(side.series) or inf)
            for side, samples in zip(sides, samples_by_side, strict=True)
        ]
        known_outputs = (
            _collect_outputs(side.build, side.series, *side_samples)
            for side, side_samples in zip(sides, samples_by_side, strict=True)
        )
        self.known_outputs = [outputs for outputs in known_outputs if outputs.files]

    def _list_series(self, series: Series) -> list[Series]:
        error_series = self.error_series
        checked = [error_series] if error_series and series is self.slow.series and series is not error_series else []
        return [series, *checked]

    def _take_screening_samples(self, build: Build) -> list[Sample]:
        """Return a sample of the slow side, and one of `build`. A busy host could mask the fix of a small slowdown."""
        series, change = self._list_series(self.slow.series), self.regression.signed_log_ratio
        if self.slow.series.metric.follows_machine_speed and 0 < change < 2 * policy.OBVIOUS_LOG_RATIO:
            requests = [ProcessRequest(self.slow.build, series), ProcessRequest(build, series)]
            return self._live_groups.take_samples(requests, False, policy.CHANGE_PRECISION_FRACTION * change / 2)
        return [self.samples[1], self.sampler.take_checked_sample(build, series)]

    @property
    def checks_output(self) -> bool:
        return bool(self.error_series or (self.checker and any(map(self.checker.has_output, self.known_outputs))))

    def _is_output_correct(self, build: Build, sample: Sample) -> bool:
        if self.error_series:
            known_errors = [known.get_value(self.error_series) or 0 for known in self.samples]
            max_error = max([metrics.ERROR.min_absolute_change, *(2 * error for error in known_errors)])
            return (sample.get_value(self.error_series) or 0) <= max_error
        candidate_outputs = _collect_outputs(build, self.slow.series, sample)
        if not self.checker or not self.known_outputs or not candidate_outputs.files:
            return True
        pairs = (
            sorted([known, candidate_outputs], key=lambda outputs: outputs.build.spec.release)
            for known in reversed(self.known_outputs)
        )
        return any(not self.checker.compare_outputs(self.slow.series, *pair).change for pair in pairs)

    def _passes_screening(self, value: float, baseline_value: float) -> bool:
        """Return whether `value` recovers half of the regression, or 1.5x, from `baseline_value`."""
        metric = self.slow.series.metric
        baseline, candidate = baseline_value + metric.noise_floor, value + metric.noise_floor
        gain = baseline / candidate if min(baseline, candidate) > 0 else 1
        min_log_gain = min(self.regression.signed_log_ratio / 2, log(comparisons.LARGE_RATIO))
        return log(gain) * (-1 if metric.higher_is_better else 1) >= min_log_gain

    def _evaluate_build(self, name: str, build: Build) -> Experiment:
        """Screen `build` with one sample, and only if it passes compare it with the slow side in rounds."""
        series = self.slow.series
        baseline_sample, sample = self._take_screening_samples(build)
        baseline_value, value = (
            baseline_sample.get_value(series) or self.samples[1].get_value(series),
            sample.get_value(series),
        )
        if value is None and baseline_value is None and sample.error == self.samples[1].error:
            return Experiment(name, "no effect", detail="it fails in the same way")
        if value is None:
            return Experiment(name, "wrong output" if "wrong output" in sample.error else "fails", detail=sample.error)
        if baseline_value is not None and not self._passes_screening(value, baseline_value):
            return Experiment(name, "no effect", value)
        if not self._is_output_correct(build, sample):
            return Experiment(name, "wrong output", value)
        if baseline_value is None:  # the slow side fails, so any successful run is a fix
            return Experiment(name, "restores", value)
        analysis = compare_builds(self.sampler, [self.slow.build, build], series, FAMILY_SIZE)
        comparison = analysis.compare_builds(self.slow.build.label, build.label)
        if comparison.verdict != "better":
            return Experiment(name, "no effect", value)
        remaining_log_ratio = self.regression.signed_log_ratio + comparison.signed_log_ratio
        is_restored = remaining_log_ratio <= max(
            2 * analysis.get_equivalence_margin(self.slow.build.label, build.label),
            (1 - RESTORED_SHARE) * self.regression.signed_log_ratio,
        )
        values = analysis.get_value(build.label), comparison, analysis.get_value(self.slow.build.label)
        return Experiment(name, "restores" if is_restored else "helps", *values)

    def run_experiment(self, name: str, overrides: EnvironmentOverrides) -> Experiment:
        return run_experiment(self.sampler, self.slow, self._evaluate_build, name, overrides)

    def try_workarounds(self, device: str) -> list[Experiment]:
        """Try every workaround. An unknown flag makes the process exit at once, so no check is needed first."""
        settings = load_workarounds(device)
        progress, experiments = Progress("Trying", [SECONDS_PER_EXPERIMENT] * len(settings)), []
        for setting in settings:
            progress.show(setting)
            name = f"XLA_FLAGS={setting}" if setting.startswith("--") else setting
            experiments.append(self.run_experiment(name, parse_overrides(name)))
            progress.advance()
        return experiments
