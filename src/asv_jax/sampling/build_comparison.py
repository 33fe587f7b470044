"""Compares a few builds with the usual sampling policy and significance test, and stores nothing."""

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.build import Build
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.sampling.sample_source import BuildSampleSource
from asv_jax.sampling.sampler import Sampler
from asv_jax.sampling.scheduler import Scheduler
from asv_jax.storage.records import ResultSet
from asv_jax.storage.run_file import RunWriter
from asv_jax.suites.series import Series, Suite


def compare_builds(
    sampler: Sampler, builds: list[Build], series: Series, family: int, rounds: int = 0
) -> SeriesAnalysis:
    """With a nonzero `rounds`, take exactly that many rounds instead of sampling until there is a verdict."""
    writer = RunWriter(ResultSet("", {"name": ""}), directory=None)
    source, labels = BuildSampleSource(sampler, writer), [build.label for build in builds]
    source.add_builds({build.spec.release.create_variant(build.label): build for build in builds})
    scheduler = Scheduler(source, writer, Suite([]), Thresholds(), family)
    scheduler.sample_until_decided([series], SamplingPlan(labels, until_decided=not rounds, min_rounds=rounds), labels)
    for error in source.unavailable.values():
        raise error
    return scheduler.get_analyses([series], labels)[series]
