"""Real samples for the scheduler, which knows builds only by their labels."""

from importlib.metadata import version
from typing import Any

from asv_jax.builds import cuda
from asv_jax.builds.base import BuildUnavailableError, Installation
from asv_jax.builds.build import Build
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import log_message
from asv_jax.sampling.live_groups import LiveGroups
from asv_jax.sampling.sampler import ProcessRequest, Sampler
from asv_jax.storage.run_file import RunWriter, Sample
from asv_jax.suites.series import Series
from asv_jax.system.redaction import redact_text


class BuildSampleSource:
    def __init__(self, sampler: Sampler, writer: RunWriter) -> None:
        self.sampler, self.writer = sampler, writer
        self.builds: dict[str, Build] = {}
        self.releases: dict[str, BuildSpec] = {}
        self.unavailable: dict[str, BuildUnavailableError] = {}
        self.started: set[str] = set()
        self._live_groups = LiveGroups(sampler)

    def add_builds(self, builds: dict[BuildSpec, Build]) -> None:
        """Register `builds`, each keyed by its entry in the timeline."""
        for release, build in builds.items():
            self.builds[build.label], self.releases[build.label] = build, release

    @property
    def capacity(self) -> int:
        return self.sampler.worker_pool.capacity

    def _describe_build(self, build: Build, installation: Installation) -> dict[str, Any]:
        metadata: dict[str, Any] = {"packages": {**installation.packages, "asv-runner": version("asv-runner")}}
        if build.spec.overlay:
            tree = build.spec.overlay.tree
            metadata["overlay"] = {"subject": redact_text(tree.commit.subject) if tree and tree.commit else ""}
        if gpu := self.sampler.hardware.gpu:
            metadata["gpu"] = {"index": gpu.index, "name": gpu.name, "shared": gpu.is_busy}
            metadata.update(driver=gpu.driver, cuda=installation.cuda_major)
            if not installation.cuda_libraries and (libraries := cuda.find_libraries_on_path()):
                metadata["cuda_libraries"] = libraries
        return metadata

    def prepare_builds(self, builds: list[str]) -> set[str]:
        worker_pool = self.sampler.worker_pool
        errors: dict[Build, BuildUnavailableError] = {}
        requested = [self.builds[label] for label in builds]
        for build in requested:
            try:
                worker_pool.get_installation(build)
            except BuildUnavailableError as error:
                errors[build] = error
        errors |= worker_pool.start_workers([build for build in requested if build not in errors])
        for build in requested:
            if build in errors:
                self.unavailable[build.label] = errors[build]
                log_message(f"Skipping {self.releases[build.label].name}. {errors[build]}")
            elif build.label not in self.started:
                self.started.add(build.label)
                metadata = self._describe_build(build, worker_pool.get_installation(build))
                self.writer.add_build(build.label, self.releases[build.label], metadata)
        return {build.label for build in errors}

    def restart_build(self, build: str) -> None:
        self.sampler.worker_pool.get_worker(self.builds[build]).stop()

    def get_max_live_count(self, series: list[Series]) -> float:
        return self._live_groups.get_max_size(series)

    def count_parallel_setups(self, series: list[Series]) -> int:
        return self.sampler.worker_pool.cores if all(map(self.sampler.can_replicate, series)) else 1

    def take_samples(self, processes: list[tuple[str, list[Series]]], cached: bool, precision: float) -> list[Sample]:
        try:
            for build, series in processes:
                # It is recorded so that a later run notices when the reason no longer applies.
                if skip_reason := self.sampler.get_skip_reason(series[0], self.builds[build]):
                    self.writer.mark_skipped(series, [build], skip_reason)
            requests = [ProcessRequest(self.builds[build], series) for build, series in processes]
            return self._live_groups.take_samples(requests, cached, precision)
        except BuildUnavailableError:  # a server was killed and cannot restart, which `prepare_builds` reports
            return [Sample()] * len(processes)
