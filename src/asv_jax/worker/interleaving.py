"""A task's side of a round: it says what kind of work comes next, and waits until the host lets it run.

`sampling/round_runner.py` is the host's side. In a process that no server started, nothing waits.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

from asv_jax.worker.clock import CLOCK
from asv_jax.worker.messages import Message, MessageStream


class Section(str, Enum):
    UNTIMED = "untimed"  # runs at the same time as other processes' untimed work. Each task starts in it
    TIMED = "timed"  # timed once by `clock.CLOCK`, so it runs alone or in time slices
    EXCLUSIVE = "exclusive"  # may read any clock, so it runs alone from start to end
    BURSTS = "bursts"  # a repeatable call


class Connection:
    def __init__(self) -> None:
        self.section = Section.UNTIMED
        self._stream: MessageStream | None = None
        self._owner_pid = 0

    def open(self, stream_descriptor: int, pause_log_descriptor: int) -> None:
        self._stream, self._owner_pid = MessageStream(stream_descriptor, stream_descriptor), os.getpid()
        CLOCK.log_descriptor = pause_log_descriptor

    @property
    def is_open(self) -> bool:
        """False in a process that the benchmark has forked."""
        return self._owner_pid == os.getpid()

    @property
    def descriptors(self) -> list[int]:
        """The arguments with which a new interpreter can `open` this connection."""
        assert self._stream and CLOCK.log_descriptor is not None
        return [self._stream.fileno(), CLOCK.log_descriptor]

    def wait_for_host(self, section: Section, **fields: Any) -> Message:
        """Report `fields`, and return the host's command once this process may go on with `section`."""
        assert self._stream
        self._stream.send({"section": section, **fields})
        try:
            while not (lines := self._stream.read_lines()):
                pass
        except EOFError:  # the server was killed, and an exception could be caught by the benchmark
            os._exit(1)
        return dict(json.loads(lines[0]))

    def let_others_run(self) -> None:
        if self.is_open:
            self.wait_for_host(self.section)

    @contextmanager
    def run_section(self, section: Section, *, enabled: bool = True) -> Iterator[None]:
        """Within an exclusive section, this does nothing: the wait would show on the benchmark's own clock."""
        previous = self.section
        if not enabled or not self.is_open or previous in (section, Section.EXCLUSIVE):
            yield
            return
        self.section = section
        self.wait_for_host(section)
        try:
            yield
        finally:
            self.section = previous
            self.wait_for_host(previous)


CONNECTION = Connection()
