"""Creates the `ExplainContext` for a user's file or for a benchmark of the tracker."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asv_jax.builds.spec import BuildSpec
from asv_jax.commands.explain.context import ExplainContext
from asv_jax.errors import UserError
from asv_jax.sampling import file_plan
from asv_jax.sampling.output_check import OutputChecker
from asv_jax.sampling.suite_plan import Tracker
from asv_jax.suites.series import Series
from asv_jax.suites.user_file import UserFile, slice_source


@contextmanager
def open_file_context(user_file: UserFile, releases: list[BuildSpec], **options: Any) -> Iterator[ExplainContext]:
    def get_source(series: Series) -> dict[str, Any]:
        entry_points = ["setup"] if series.kind == "Call" else []
        return slice_source(user_file.options.python, user_file.path, user_file.path.parent, entry_points)

    with file_plan.open_file_plan(user_file, releases) as (plan, sampler):
        yield ExplainContext(plan, OutputChecker(sampler), get_source, **options)


@contextmanager
def open_benchmark_context(
    tracker: Tracker, pattern: str, releases: list[BuildSpec], device: str | None, **options: Any
) -> Iterator[ExplainContext]:
    """Reuse recorded results, and write nothing back."""
    with tracker.open_session(persist=False) as (sampler, store):
        environment = tracker.get_environments(sampler.hardware.gpu)[0]
        plan = tracker.plan_run(sampler, store, environment, releases, [pattern])
        if plan is None or plan.releases[0] != releases[0] or plan.releases[-1] != releases[-1]:
            raise UserError(f"Choose releases that run on Python {environment.python}.")
        matching = [series for series in plan.series if device is None or series.device in (device, "")]
        last_build = plan.run.get_build(releases[-1])
        skip_reasons = {series: sampler.get_skip_reason(series, last_build) for series in matching}
        plan.series = [series for series in matching if not skip_reasons[series]]
        if not plan.series:
            reason = next(iter(skip_reasons.values()), f"it has no {device} case")
            raise UserError(f"{pattern!r} cannot run here: {reason}.")

        def get_source(series: Series) -> dict[str, Any]:
            stem = sampler.suite_directory.joinpath(*series.benchmark_metadata["module"].split("."))
            path = stem / "__init__.py" if stem.is_dir() else Path(f"{stem}.py")
            entry_points = [series.benchmark_metadata["owner"] or series.method, "setup"]
            return slice_source(environment.python, path, sampler.suite_directory, entry_points)

        yield ExplainContext(plan, None, get_source, **options)
