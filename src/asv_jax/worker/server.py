"""Answers the host's messages, and runs each task in a fresh process.

    server            has imported JAX, and never touches a device
      module server   has also imported one benchmark module, from "enter" until "leave"
        tasks         each takes one sample and exits

A module that touches a device when imported cannot be forked from, so its tasks fork from the server
and import it themselves. When the host disconnects, every process below the server is killed.

A message about a task has its "id". Each "start" or "resume" gets one reply: the task's own message, "preempted" when
its time slice ends, or its exit "status".
"""

from __future__ import annotations

import gc
import importlib
import json
import math
import os
import select
import signal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, NoReturn

from asv_runner._aux import update_sys_path

from asv_jax.worker import backend, heap, orphans, tasks
from asv_jax.worker.messages import Message, MessageStream
from asv_jax.worker.task_process import TaskProcess

# What JAX and the tasks would otherwise import in every process. Some exist only in some releases.
PRELOADED_MODULES = [
    "asv_jax.worker.workload",
    "jax.experimental.multihost_utils",
    "jax.experimental.shard_map",
    "jaxlib.mlir.dialects.builtin",
    "jaxlib.mlir.dialects.mhlo",
    "memray",
    "numpy.random",
    "scipy.linalg",
]


def _is_fork_safe() -> bool:
    return not backend.is_started() and threading.active_count() == 1 and not {"cupy", "torch"} & sys.modules.keys()


def _run_with_output_file(request: Message, output_path: str) -> Any:
    descriptor = os.open(output_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for standard_descriptor in (1, 2):
        os.dup2(descriptor, standard_descriptor)
    os.close(descriptor)
    return tasks.run_task(request)


class Server:
    def __init__(self, host: MessageStream) -> None:
        self.host = host
        self._tasks: dict[int, TaskProcess] = {}
        self._kills_orphans = False  # a suite's `setup_cache` may leave a process for its benchmarks to use

    def _kill_worker(self) -> NoReturn:
        for task in self._tasks.values():
            task.kill()
        orphans.kill_descendants()
        os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def serve_host(self) -> None:
        """Return when the host leaves the module."""
        orphans.adopt_orphans()
        try:
            while self._handle_events():
                pass
        except (EOFError, BrokenPipeError):
            self._kill_worker()

    def _handle_events(self) -> bool:
        """Wait for a message or the end of a slice. Return whether to go on serving."""
        deadline = min((task.slice_deadline for task in self._tasks.values()), default=math.inf)
        timeout = None if deadline == math.inf else max(deadline - perf_counter(), 0)
        # What a process wrote just before its slice ended is the reply to the next "resume".
        running = [task for task in self._tasks.values() if not task.is_paused]
        streams: list[MessageStream | TaskProcess] = [self.host, *running]
        readable = select.select(streams, [], [], timeout)[0]
        for task_id, task in list(self._tasks.items()):
            if task in readable:
                self._forward_message(task_id, task)
            elif task.slice_deadline <= perf_counter() and task.end_slice():
                self.host.send({"id": task_id, "preempted": True})
        for command in map(json.loads, self.host.read_lines() if self.host in readable else []):
            if "leave" in command:
                return False
            self._execute_command(command)
        return True

    def _forward_message(self, task_id: int, task: TaskProcess) -> None:
        if (message := task.read_message()) is None:
            return
        if "section" not in message:
            del self._tasks[task_id]
            if self._kills_orphans and not self._tasks:
                orphans.kill_descendants()
        self.host.send({"id": task_id, **message})

    def _execute_command(self, command: Message) -> None:
        if "enter" in command:
            self._run_module_server(command["enter"])
        elif "start" in command:
            work = partial(_run_with_output_file, command["start"], command["output"])
            self._tasks[command["id"]] = TaskProcess(work, command["shared"], list(self._tasks.values()))
            self._kills_orphans = "view" in command["start"]
        elif task := self._tasks.get(command["id"]):  # it may have ended just before a "kill"
            if "kill" in command:
                task.kill()
            else:
                task.resume(command["resume"], command["slice"])

    def _run_module_server(self, module: str) -> None:
        """A module server replies to "enter" itself. The reply here is for "leave", or for a failure to enter."""
        module_server = TaskProcess(partial(self._serve_module, module), is_shared=False, siblings=[])
        poller = select.poll()
        poller.register(module_server, select.POLLIN)
        poller.register(self.host, select.POLLHUP)
        if self.host.fileno() in dict(poller.poll()):
            self._kill_worker()
        module_server.kill()
        module_server.wait_for_exit()
        self.host.send({"entered": False})

    def _serve_module(self, module: str) -> None:
        importlib.import_module(module)
        if _is_fork_safe():
            gc.freeze()
            self.host.send({"entered": True})
            self.serve_host()


def main(suite: str, preload: bool) -> None:
    # Benchmarks must neither read requests nor print into replies.
    reply_descriptor = os.dup(1)
    host = MessageStream(os.dup(0), reply_descriptor)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    update_sys_path(suite)
    gc.disable()  # collecting is a third of the time that importing JAX takes
    heap.create_thread_arenas()
    if preload:
        tasks.PRELOADED_WITH = tasks.get_import_time_variables()
        importlib.import_module("jax")
        for name in PRELOADED_MODULES:
            with suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importlib.import_module(name)
    gc.freeze()  # or each child's first collection would copy the whole heap
    gc.enable()
    os.write(reply_descriptor, b"\n")  # ends any banner that a wrapper script or a site hook has printed
    host.send({"ready": True})
    Server(host).serve_host()
