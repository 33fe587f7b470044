"""The directories that hold the inputs of a suite's cases between processes."""

from pathlib import Path
from typing import Any

from asv_jax.builds.base import compute_digest
from asv_jax.builds.build import Build
from asv_jax.sampling.replies import Reply
from asv_jax.sampling.worker_pool import WorkerPool
from asv_jax.suites.series import Series


class CaseInputs:
    def __init__(self, worker_pool: WorkerPool) -> None:
        self._worker_pool, self._root = worker_pool, worker_pool.scratch / "cases"
        self._prepared: set[Path] = set()

    def create_directory(self, build: Build, series: Series, index: int) -> Path:
        """asv runs `setup_cache` for each build. The inputs of a workload are shared by all builds.

        With neither, each live process has the directory of its `index` in the round, since it may write files there.
        """
        module, cache_key = series.benchmark_metadata["module"], series.benchmark.get("setup_cache_key")
        owner = series.case if series.is_workload else [module, cache_key or index, build.label, build.environment.name]
        directory = self._root / compute_digest(owner)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def prepare_once(self, build: Build, series: Series, request: dict[str, Any], timeout: float) -> Reply | None:
        """Create the inputs for `request` unless they exist. Return the reply only if that failed or was skipped."""
        directory = Path(request["directory"])
        if (series.is_workload or series.benchmark.get("setup_cache_key")) and directory not in self._prepared:
            timeout = series.benchmark.get("setup_cache_timeout", timeout)
            reply = self._worker_pool.send_request(build, {**request, "task": "prepare", "options": {}}, timeout)
            if reply.error or "skipped" in reply.value:
                return reply
            self._prepared.add(directory)
        return None
