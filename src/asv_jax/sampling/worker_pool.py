"""Keeps each build installed, and as many of their fork servers running as memory allows."""

from contextlib import ExitStack
from math import inf
from pathlib import Path

from asv_jax.builds.base import BuildUnavailableError, BuildUnsupportedError, Installation
from asv_jax.builds.build import Build
from asv_jax.sampling.replies import Reply
from asv_jax.sampling.round_runner import RoundRunner, Task
from asv_jax.sampling.worker_process import NEEDS_SPAWN_VALUE, WorkerProcess
from asv_jax.system import environment_variables
from asv_jax.system.hardware import get_usable_memory
from asv_jax.worker.messages import Message

MEMORY_VARIABLE = "ASV_JAX_MEMORY_GB"
DEFAULT_MEMORY_FRACTION = 0.3  # of what is usable, for the servers, and as much again for a round's live processes
DEFAULT_SERVER_BYTES = 1.2e8  # until a server has been measured


def _read_memory_budget() -> float:
    return 1e9 * environment_variables.read_number(
        MEMORY_VARIABLE, DEFAULT_MEMORY_FRACTION * get_usable_memory() / 1e9, "a number of gigabytes, such as 4"
    )


class WorkerPool:
    def __init__(self, suite: Path, scratch: Path, fork: bool, cores: int) -> None:
        self.suite, self.scratch, self.fork, self.cores = suite, scratch, fork, cores
        self.variables: dict[str, str] = {}  # for every worker, and never stored
        self._budget_bytes, self._max_server_bytes = _read_memory_budget(), DEFAULT_SERVER_BYTES
        self._workers: dict[Build, tuple[WorkerProcess, ExitStack]] = {}  # the least recently used first
        self._unsupported: dict[Build, BuildUnsupportedError] = {}

    @property
    def capacity(self) -> int:
        return max(2, int(self._budget_bytes // self._max_server_bytes))

    def get_worker(self, build: Build) -> WorkerProcess:
        """Install `build` if necessary. Its server starts with the first request."""
        if build in self._unsupported:
            raise self._unsupported[build]
        if build not in self._workers:
            with ExitStack() as stack:
                try:
                    installation = stack.enter_context(build.lease_installation())
                except BuildUnsupportedError as error:
                    self._unsupported[build] = error
                    raise
                worker = WorkerProcess(
                    installation, self.suite, self.scratch, {**self.variables, **build.variables}, self.fork
                )
                stack.callback(worker.stop)
                self._workers[build] = worker, stack.pop_all()
        self._workers[build] = self._workers.pop(build)
        return self._workers[build][0]

    def set_forking(self, fork: bool) -> None:
        self.fork = fork
        for worker, _ in self._workers.values():
            worker.fork = fork

    def get_installation(self, build: Build) -> Installation:
        return self.get_worker(build).installation

    def start_workers(self, builds: list[Build]) -> dict[Build, BuildUnavailableError]:
        """Start the workers of `builds`, one per core at a time, so that none starts during a timed call."""
        workers = {build: self.get_worker(build) for build in builds}
        for worker in workers.values():  # by now it may have imported the user's libraries
            self._max_server_bytes = max(self._max_server_bytes, worker.get_memory_bytes())
        idle = [worker for build, (worker, _) in self._workers.items() if worker.is_running and build not in workers]
        for worker in idle[: max(0, len(idle) + len(workers) - self.capacity)]:
            worker.stop()
        stopped, errors = [build for build, worker in workers.items() if not worker.is_running], {}
        for index, build in enumerate(stopped):
            for upcoming in stopped[index : index + self.cores]:
                workers[upcoming].start()
            try:
                workers[build].wait_until_ready()
            except BuildUnavailableError as error:
                errors[build] = error
        return errors

    def run_tasks(self, tasks: list[Task], precision: float = inf) -> list[Reply]:
        workers = [self.get_worker(task.build) for task in tasks]
        return RoundRunner(tasks, workers, self.cores, self._budget_bytes, precision).run_tasks()

    def send_request(self, build: Build, request: Message, timeout_seconds: float) -> Reply:
        """Run a task that needs no view, alone."""
        task = Task(build, request, timeout_seconds)
        (reply,) = self.run_tasks([task])
        return self.run_tasks([task])[0] if reply.value == NEEDS_SPAWN_VALUE else reply

    def release_build(self, build: Build) -> None:
        if build in self._workers:
            self._workers.pop(build)[1].close()

    def close(self) -> None:
        for build in list(self._workers):
            self.release_build(build)
