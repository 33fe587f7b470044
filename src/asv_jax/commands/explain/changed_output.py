"""Bisects for the build at which a file's output changes."""

from functools import partial

from asv_jax.builds.spec import BuildSpec
from asv_jax.sampling.bisection import narrow_range
from asv_jax.sampling.output_check import (
    BuildOutputs,
    OutputChange,
    OutputChecker,
    OutputComparison,
    has_own_output,
    list_output_files,
)
from asv_jax.sampling.run import COMPLETED_STATES, RunPlan
from asv_jax.suites.series import Series


def collect_outputs(plan: RunPlan, series: Series, release: BuildSpec) -> BuildOutputs:
    plan.run.measure_builds([release], [series], COMPLETED_STATES, until_decided=False)
    analysis = plan.run.get_history().get_analysis(series)
    return BuildOutputs(plan.run.get_build(release), list_output_files(analysis, release.label))


def has_output(plan: RunPlan, release: BuildSpec) -> bool:
    return bool(collect_outputs(plan, plan.series[0], release).files)


def find_output_change(plan: RunPlan, checker: OutputChecker) -> OutputChange | None:
    first, last = plan.releases[0], plan.releases[-1]

    def compare_outputs(series: Series, old: BuildSpec, new: BuildSpec) -> OutputComparison | None:
        """Return None if `old` or `new` has no output."""
        outputs = [collect_outputs(plan, series, release) for release in (old, new)]
        return checker.compare_outputs(series, *outputs) if all(output.files for output in outputs) else None

    def has_changed(series: Series, release: BuildSpec) -> bool | None:
        comparison = compare_outputs(series, first, release)
        return None if comparison is None else bool(comparison.change)

    for series in filter(has_own_output, plan.series):
        if has_changed(series, last):
            good, bad = narrow_range(plan.releases, partial(has_changed, series))
            comparison = compare_outputs(series, first, bad)
            assert comparison
            outputs = [collect_outputs(plan, series, release) for release in (good, bad)]
            wrong_build = checker.find_wrong_build(series, *outputs)
            comparison = comparison._replace(wrong_build=wrong_build)
            return OutputChange(series, good.label, bad.label, comparison)
    return None
