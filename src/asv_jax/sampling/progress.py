"""A progress line with the item count, the elapsed time and, where completed items support one, a remaining time.

The line is rendered by `tqdm.format_meter`. A `tqdm` instance would start a monitor thread beside the measurements.
"""

import shutil
import sys
import time
from collections.abc import Callable
from math import inf
from statistics import fmean, median

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10  # between lines, where stderr is not a terminal
MIN_TIMED_ITEMS = 3  # the fewest whose median one outlier cannot move
OUTLIER_FACTOR = 3  # caps the pace of an item, as a multiple of the median pace
MAX_OVERRUN_FRACTION = 0.1  # of the remaining time: an item that is later than this invalidates the estimate


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    def __init__(self, title: str, weights: list[float], clock: Callable[[], float] = time.monotonic) -> None:
        """`weights` holds the expected cost of each item. Only their ratios matter."""
        self._title, self._weights, self._clock = title, [max(weight, 1e-3) for weight in weights], clock
        self.finished_count = 0
        self._paces: list[float] = []  # seconds per unit of weight, for each timed item
        self._start_time = self._item_start_time = clock()
        self._last_log_time = -inf

    def advance(self, *, was_idle: bool = False) -> None:
        """Complete the current item. With `was_idle`, its duration is excluded from the estimate."""
        now = self._clock()
        if not was_idle:
            self._paces.append((now - self._item_start_time) / self._weights[self.finished_count])
        self.finished_count, self._item_start_time = self.finished_count + 1, now

    def estimate_remaining_seconds(self) -> float | None:
        """Return None if too few items are timed, or if the current one is overdue: its round count is unknown."""
        if len(self._paces) < MIN_TIMED_ITEMS:
            return None
        max_pace = OUTLIER_FACTOR * median(self._paces)
        pace = fmean(min(one, max_pace) for one in self._paces)
        current, *later = self._weights[self.finished_count :] or [0.0]
        overrun = self._clock() - self._item_start_time - pace * current
        remaining = max(-overrun, 0) + pace * sum(later)
        return remaining if overrun <= MAX_OVERRUN_FRACTION * remaining else None

    def show(self, detail: str) -> None:
        now, is_terminal = self._clock(), sys.stderr.isatty()
        if not is_terminal and now - self._last_log_time < LOG_INTERVAL_SECONDS:
            return
        self._last_log_time = now
        remaining = self.estimate_remaining_seconds() or 0
        estimate = f", about {format_duration(remaining)} left" if remaining >= 1 else ""
        line = tqdm.format_meter(
            self.finished_count,
            len(self._weights),
            now - self._start_time,
            ncols=shutil.get_terminal_size().columns - 1 if is_terminal else None,
            prefix=f"{self._title} {detail}",
            bar_format=("|{bar:10}| " if is_terminal else "")
            + "[{n}/{total}, {elapsed} elapsed"
            + estimate
            + "] {desc}",
        )
        print(f"\r\x1b[K{line}" if is_terminal else line, end="" if is_terminal else "\n", file=sys.stderr, flush=True)
