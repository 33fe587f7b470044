"""The temporary memory that XLA plans for a compiled program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

NO_PLAN_REASON = "no compiled program reports its planned memory"


def read_planned_bytes(get_statistics: Callable[[], Any]) -> int | None:
    """Return None where the release or the device has no statistics, which some show as all zeros."""
    try:
        statistics = get_statistics()
        is_filled_in = statistics.argument_size_in_bytes or statistics.output_size_in_bytes
    except (AttributeError, RuntimeError):
        return None
    return int(statistics.temp_size_in_bytes) if is_filled_in else None


def find_largest_plan(planned_bytes: list[int | None]) -> int | dict[str, str]:
    """Return the value of `planned_memory` for some programs, or the reason that it is skipped."""
    sizes = [size for size in planned_bytes if size is not None]
    return max(sizes) if sizes else {"skipped": NO_PLAN_REASON}
