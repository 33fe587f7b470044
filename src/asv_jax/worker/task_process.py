"""A server's handle on one task's process: forks it, and stops and resumes it on the host's commands."""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any, NoReturn

from asv_jax.worker.clock import PAUSE_RECORD
from asv_jax.worker.interleaving import CONNECTION
from asv_jax.worker.messages import Message, MessageStream

MAX_ERROR_WORDS, MAX_WORD_LENGTH = 1000, 10_000  # only to bound the size of a reply
BLOCKED_POLL_SECONDS = 0.005  # between checks of a process that was sleeping or waiting when its slice ended


def describe_error(error: BaseException) -> str:
    """Format `error` on one line. No word is truncated, since the host must redact the text before shortening it."""
    text = str(error)  # a ChildProcessError holds the child's own message
    if not isinstance(error, ChildProcessError):
        text = "".join(traceback.format_exception_only(type(error), error))
    words = text.partition("\n--------")[0].split()  # JAX appends a note about its tracebacks
    return " ".join(word for word in words[:MAX_ERROR_WORDS] if len(word) <= MAX_WORD_LENGTH)


def _is_computing(pid: int) -> bool:
    """Return whether a thread of `pid` or of a descendant is runnable. Without Linux's /proc, none is."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            # The line is "PID (NAME) STATE ...", and NAME may hold any character.
            if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                return True
        return any(map(_is_computing, map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())))
    return False


def _run_and_exit(work: Callable[[], Any], stream: MessageStream) -> NoReturn:
    try:
        try:
            reply = {"value": work()}
            json.dumps(reply)  # a value that cannot be sent is the task's error
        except BaseException as error:
            reply = {"error": describe_error(error)}
            traceback.print_exc()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        stream.send(reply)
    finally:
        os._exit(0)


class TaskProcess:
    def __init__(self, work: Callable[[], Any], is_shared: bool, siblings: list[TaskProcess]) -> None:
        """With `is_shared`, other processes are alive in its round, so it gets a process group that can be stopped."""
        self.is_shared, self.slice_deadline = is_shared, math.inf
        self._pause_start: float | None = None
        self._pause_log = tempfile.TemporaryFile(buffering=0, dir=os.environ["ASV_JAX_SCRATCH"])  # noqa: SIM115 - see close()
        self._socket, child_socket = socket.socketpair()
        self._stream = MessageStream(self.fileno(), self.fileno())
        self.pid = os.fork()
        if self.pid == 0:
            if is_shared:
                os.setpgid(0, 0)
            self._socket.close()
            for sibling in siblings:  # or a sibling would not see the end of its server
                sibling.close()
            CONNECTION.open(child_socket.fileno(), self._pause_log.fileno())
            _run_and_exit(work, MessageStream(child_socket.fileno(), child_socket.fileno()))
        child_socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_paused(self) -> bool:
        return self._pause_start is not None

    def close(self) -> None:
        self._socket.close()
        self._pause_log.close()

    def _signal_group(self, signal_number: int) -> None:
        if self.is_shared:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal_number)

    def _pause(self) -> None:
        """A thread pool may spin for a long time after its last task, so blocking the main thread is not enough."""
        self._signal_group(signal.SIGSTOP)
        self._pause_start, self.slice_deadline = perf_counter(), math.inf

    def resume(self, command: Message | None, slice_seconds: float | None) -> None:
        """`command` answers the process's last message. It is None after a slice has ended."""
        if self._pause_start is not None:
            self._pause_log.write(PAUSE_RECORD.pack(self._pause_start, perf_counter()))
        if command is not None:
            with suppress(ConnectionError):
                self._stream.send(command)
        self._signal_group(signal.SIGCONT)
        self._pause_start, self.slice_deadline = None, perf_counter() + (slice_seconds or math.inf)

    def end_slice(self) -> bool:
        """Stop the process unless it sleeps or waits, which would go on during the pause. Return whether it stopped."""
        if _is_computing(self.pid):
            self._pause()
            return True
        self.slice_deadline = perf_counter() + BLOCKED_POLL_SECONDS
        return False

    def kill(self) -> None:
        self._signal_group(signal.SIGKILL)
        with suppress(PermissionError):
            os.kill(self.pid, signal.SIGKILL)
        self._pause_start = None

    def wait_for_exit(self) -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._signal_group(signal.SIGKILL)  # its descendants may be stopped
        self.close()
        return status

    def read_message(self) -> Message | None:
        """Return None for an incomplete message. After one with no "section", the process has ended."""
        try:
            lines = self._stream.read_lines()
        except EOFError:
            return {"status": self.wait_for_exit()}
        if not lines:
            return None
        message: Message = json.loads(lines[0])
        if "section" in message:
            self._pause()
        else:
            self.wait_for_exit()
        return message
