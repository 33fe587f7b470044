"""A clock that stands still while the server has stopped this process to let another one run."""

from __future__ import annotations

import os
import struct
from bisect import bisect
from time import perf_counter

PAUSE_RECORD = struct.Struct("dd")  # the `perf_counter` values at which a pause began and ended
READ_BYTES = 4096 * PAUSE_RECORD.size


class ActiveClock:
    """The server appends each pause to a log before it resumes the process, so no past pause is ever missing."""

    def __init__(self) -> None:
        self.log_descriptor: int | None = None
        self._pause_starts: list[float] = []
        self._pause_ends: list[float] = []
        self._paused_totals = [0.0]  # entry `i` is the duration of the first `i` pauses

    def _read_new_pauses(self) -> None:
        if self.log_descriptor is None:
            return
        while records := os.pread(self.log_descriptor, READ_BYTES, len(self._pause_starts) * PAUSE_RECORD.size):
            for start, end in PAUSE_RECORD.iter_unpack(records):
                self._pause_starts.append(start)
                self._pause_ends.append(end)
                self._paused_totals.append(self._paused_totals[-1] + end - start)

    def to_active_time(self, timestamp: float) -> float:
        """Convert a past value of `perf_counter`."""
        self._read_new_pauses()
        pause_count = bisect(self._pause_starts, timestamp)
        # A process runs on for a few microseconds after its pause has begun.
        latest_end = self._pause_ends[pause_count - 1] if pause_count else timestamp
        return max(timestamp, latest_end) - self._paused_totals[pause_count]


CLOCK = ActiveClock()


def read_active_time() -> float:
    return CLOCK.to_active_time(perf_counter())
