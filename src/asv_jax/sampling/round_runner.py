"""Runs the live processes of a round, so that they see the same host and never disturb each other's timings.

Each process says which `Section` comes next, and is stopped until it is resumed. Untimed sections go first, side by
side. Work that is timed once then alternates in time slices, and repeatable calls in shuffled cycles of bursts.
"""

import itertools
import random
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from asv_jax.builds.build import Build
from asv_jax.sampling.cycles import time_in_cycles
from asv_jax.sampling.replies import Reply, create_reply
from asv_jax.sampling.worker_process import WorkerProcess, read_tail
from asv_jax.system import leases
from asv_jax.worker.interleaving import Section
from asv_jax.worker.messages import Message

SLICE_SECONDS = 0.02  # shorter slices follow the host more closely, and lose more to cold caches
BURST_SLICE_SECONDS = 0.05  # longer than any burst of short calls
POLL_SECONDS = 0.05  # between checks of the timeouts and the memory
MAX_POLL_SECONDS = 1.0  # a longer wait means that the user suspended the host, which is no process's timeout
KILL_TIMEOUT_SECONDS = 10
MIN_DURATION_SECONDS = 1e-12  # a loop that excludes its own time can report zero

_task_ids = itertools.count()


class MemoryBudgetError(Exception):
    """The live processes took more memory than their budget, and were killed."""


@dataclass(frozen=True)
class Task:
    build: Build
    request: Message
    timeout_seconds: float  # of its own running time
    may_wait: bool = True  # see `worker.source.may_wait`


@dataclass(eq=False)
class _Process:
    task: Task
    worker: WorkerProcess
    id: int = field(default_factory=lambda: next(_task_ids))
    message: Message = field(default_factory=lambda: {"section": Section.UNTIMED})  # its latest
    is_started: bool = False
    is_preempted: bool = False
    is_running: bool = False
    active_seconds: float = 0.0

    @property
    def section(self) -> Section | None:
        """None once it has ended."""
        return self.message.get("section")

    @property
    def output_path(self) -> Path:
        return self.worker.scratch / f"output-{self.id}"

    def receive_message(self, message: Message) -> None:
        self.is_running, self.is_preempted = False, "preempted" in message
        if not self.is_preempted:
            self.message = message


class RoundRunner:
    def __init__(
        self,
        tasks: list[Task],
        workers: list[WorkerProcess],
        core_count: int,
        memory_budget_bytes: float,
        precision: float,
    ) -> None:
        """`precision` is the standard error, on the log scale, at which the cycles of a repeatable call may stop."""
        self._processes = list(map(_Process, tasks, workers))
        self._core_count, self._memory_budget_bytes, self._precision = core_count, memory_budget_bytes, precision
        self._min_available_bytes = 0.0

    def _list_live(self, *sections: Section) -> list[_Process]:
        return [process for process in self._processes if process.section in (sections or tuple(Section))]

    def run_tasks(self) -> list[Reply]:
        leases.renew_leases()
        try:
            self._enter_modules()
            self._run_sections()
            return [
                create_reply(
                    process.message,
                    read_tail(process.output_path),
                    process.active_seconds,
                    process.task.timeout_seconds,
                )
                for process in self._processes
            ]
        except MemoryBudgetError:
            self._kill_processes(self._list_live(), {"status": -signal.SIGKILL})
            raise
        finally:
            for process in self._processes:
                process.worker.finish_task(process.task.request["module"], process.message)
                process.output_path.unlink(missing_ok=True)

    def _enter_modules(self) -> None:
        tasks = {process.worker: process.task for process in self._processes}
        for worker, task in tasks.items():
            worker.begin_entering(task.request["module"])
        failures = {worker: worker.finish_entering(task.timeout_seconds) for worker, task in tasks.items()}
        for process in self._processes:
            process.message = failures[process.worker] or process.message

    def _run_sections(self) -> None:
        available_bytes = psutil.virtual_memory().available
        self._min_available_bytes = max(available_bytes - self._memory_budget_bytes, available_bytes / 5)
        while live := self._list_live():
            if untimed := self._list_live(Section.UNTIMED):
                self._run_side_by_side(untimed, lambda _: {})
            elif timed := self._list_live(Section.TIMED, Section.EXCLUSIVE):
                self._run_in_turn(timed, {}, SLICE_SECONDS)
            else:
                call_index = min(process.message["call_index"] for process in live)
                self._run_bursts([process for process in live if process.message["call_index"] == call_index])

    def _resume_process(self, process: _Process, command: Message, slice_seconds: float | None = None) -> None:
        if process.is_started:
            message: Message = {"resume": None if process.is_preempted else command, "slice": slice_seconds}
        else:
            is_shared = len(self._processes) > 1
            message = {"start": process.task.request, "output": str(process.output_path), "shared": is_shared}
        process.worker.send_message({"id": process.id, **message})
        process.is_started = process.is_running = True

    def _read_messages(self, timeout_seconds: float) -> None:
        live = self._list_live()
        workers = {process.worker for process in live}
        for worker in select.select(workers, [], [], max(timeout_seconds, 0))[0]:
            for message in worker.read_messages():
                for process in live:
                    # A message with no id says that the server has ended, and so have all its tasks.
                    if process.worker is worker and process.section and message.get("id", process.id) == process.id:
                        process.receive_message(message if "id" in message else {"lost": True})

    def _kill_processes(self, processes: list[_Process], final_message: Message) -> None:
        started = [process for process in processes if process.is_started]
        for process in started:
            process.worker.send_message({"id": process.id, "kill": True})
        deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
        while any(process.section for process in started) and time.monotonic() < deadline:
            self._read_messages(deadline - time.monotonic())
        for process in processes:
            process.receive_message(final_message)

    def _wait_until_running(self, max_count: int) -> None:
        """Wait until at most `max_count` processes are running."""
        while len(running := [process for process in self._processes if process.is_running]) > max_count:
            start_time = time.monotonic()
            self._read_messages(POLL_SECONDS)
            elapsed_seconds = min(time.monotonic() - start_time, MAX_POLL_SECONDS)
            for process in running:
                process.active_seconds += elapsed_seconds
                if process.is_running and process.active_seconds > process.task.timeout_seconds:
                    self._kill_processes([process], {"late": True})
            if len(self._processes) > 1 and psutil.virtual_memory().available < self._min_available_bytes:
                raise MemoryBudgetError

    def _run_side_by_side(self, processes: list[_Process], create_command: Callable[[_Process], Message]) -> None:
        for process in processes:
            self._wait_until_running(self._core_count - 1)
            if process.section:
                self._resume_process(process, create_command(process))
        self._wait_until_running(0)

    def _run_in_turn(self, processes: list[_Process], command: Message, slice_seconds: float) -> None:
        """Run one process at a time, in random order, until each has sent its next message."""
        queue = deque(random.sample(processes, len(processes)))
        while queue:
            process = queue.popleft()
            if process.section:
                is_sliced = queue and not process.task.may_wait and process.section != Section.EXCLUSIVE
                self._resume_process(process, command, slice_seconds if is_sliced else None)
                self._wait_until_running(0)
                if process.is_preempted:
                    queue.append(process)

    def _run_cycle(self, processes: list[_Process], cycle: int, burst_seconds: float) -> dict[_Process, float]:
        self._run_in_turn(processes, {"cycle": cycle, "seconds": burst_seconds}, BURST_SLICE_SECONDS)
        timed = (process for process in processes if "seconds" in process.message)
        return {process: max(process.message["seconds"], MIN_DURATION_SECONDS) for process in timed}

    def _run_bursts(self, processes: list[_Process]) -> None:
        values = time_in_cycles(processes, self._run_cycle, time.monotonic, self._precision)
        self._run_side_by_side(list(values), lambda process: {"value": values[process]})
