"""What runs on a compute node."""

import json
import os
import shutil
import signal
from dataclasses import asdict, dataclass
from pathlib import Path

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.builds import cuda
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.builds.spec import BuildSpec
from asv_jax.sampling.run import COMPLETED_STATES, Run
from asv_jax.sampling.sampler import open_sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series, Suite
from asv_jax.system import hardware
from asv_jax.system.files import write_atomically


@dataclass(frozen=True)
class Job:
    """Some workloads on every release, so that all rounds of a case and its reference cases run on one node."""

    directory: Path  # the job's own, on a file system that the nodes share
    cache_directory: Path
    suite_directory: Path
    results_directory: Path
    settings: SamplingSettings
    thresholds: Thresholds
    environment: PinnedEnvironment
    releases: list[BuildSpec]
    series_names: list[str]

    @property
    def marker_path(self) -> Path:
        return self.directory / "finished"

    def _get_series(self, store: ResultStore) -> list[Series]:
        return [store.suite.series[name] for name in self.series_names]

    def __call__(self) -> None:
        # submitit ignores the first and requeues on the second. Here a job just dies, and is submitted again.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        os.environ.update(ASV_JAX_CACHE=str(self.cache_directory), UV_OFFLINE="1")
        with open_sampler(self.suite_directory, self.settings) as sampler:
            # A run writes only a file of its own, so jobs can share the results directory.
            store = ResultStore(self.results_directory)
            store.descriptions.current = Suite.load_from(self.directory.parent)
            run = Run(sampler, store, self.environment, thresholds=self.thresholds)
            run.measure_builds(self.releases, self._get_series(store), COMPLETED_STATES, include_references=True)
        for release in run.unavailable_builds.keys() & self.releases:
            raise run.unavailable_builds[release]
        write_atomically(self.marker_path, json.dumps({"machine": run.result_set.machine, "troubled": run.has_errors}))

    def count_observations(self, store: ResultStore) -> int:
        """Return the number of stored observations of this job's series."""
        series = self._get_series(store)
        all_records = (result_set.get_records(case) for result_set in store.result_sets.values() for case in series)
        return sum(len(observations) for records in all_records for observations in records.by_run.values())

    def reopen_if_removed(self, store: ResultStore) -> None:
        """Delete the directory of a finished job whose results have been removed, so that it runs again."""
        if self.marker_path.exists():
            machine = json.loads(self.marker_path.read_bytes())["machine"]
            result_set = store.result_sets.get((machine, self.environment.name))
            builds = {release.label for release in self.releases}
            if not result_set or not all(
                result_set.get_records(series).list_builds() >= builds for series in self._get_series(store)
            ):
                shutil.rmtree(self.directory)


def write_cuda_device(reply_path: Path) -> None:
    cuda_device = cuda.CudaDevice.from_gpu(hardware.detect_hardware().gpu)
    write_atomically(reply_path, json.dumps(cuda_device and asdict(cuda_device)))
