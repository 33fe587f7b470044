"""The state that the stages of `explain` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv_jax.builds.build import Build
from asv_jax.builds.git import Repository
from asv_jax.builds.spec import BuildSpec
from asv_jax.reporting import formatting
from asv_jax.sampling.output_check import OutputChecker
from asv_jax.sampling.run import Run, RunPlan
from asv_jax.suites.series import Series


@dataclass(frozen=True)
class Side:
    build: Build
    series: Series
    label: str


@dataclass(frozen=True)
class ExplainContext:
    plan: RunPlan
    checker: OutputChecker | None  # for a user's file, and not for a benchmark of the suite
    get_source: Callable[[Series], dict[str, Any]]  # returns the code for the reproducer of a series
    output_directory: Path | None
    profile: bool
    repository: Repository | None

    def create_side(self, release: BuildSpec, series: Series, label: str = "") -> Side:
        return Side(self.plan.run.get_build(release), series, label or release.label)

    def create_plan(self, side: Side, timeline: list[BuildSpec]) -> RunPlan:
        """Return a plan that measures `side.series` on `timeline`, which holds variants of `side.build`."""
        main_run = self.plan.run
        run = Run(main_run.sampler, main_run.store, side.build.environment, timeline=timeline)
        return RunPlan(run, timeline, [side.series])

    def get_packages(self, side: Side) -> dict[str, str]:
        return self.plan.run.sampler.worker_pool.get_installation(side.build).packages

    @property
    def attachment_directory(self) -> Path:
        """A scratch directory, so that the user's project is not modified while their file runs."""
        return self.plan.run.sampler.scratch_directory / "attachments"

    def format_title(self, series: Series) -> str:
        label = formatting.format_label(series)
        if not self.checker:
            return label
        file_name = self.checker.sampler.user_file.path.name
        return file_name if label == file_name or series.kind == "Script" else f"{file_name} ({label})"
