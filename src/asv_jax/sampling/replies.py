"""Converts a task's last message to a reply, and that to the results that are stored."""

import errno
import os
import re
import signal
from dataclasses import dataclass
from typing import Any, cast

from asv_jax.storage.records import SampleError
from asv_jax.suites.series import Series
from asv_jax.system.files import get_cache_directory
from asv_jax.system.redaction import redact_and_truncate
from asv_jax.worker.messages import Message

KILLED_REASON = "killed from outside, probably for lack of memory"
_OUT_OF_MEMORY = re.compile("MemoryError|RESOURCE_EXHAUSTED")
_DISK_FULL = re.compile("No space left on device|quota exceeded")


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str = ""
    killed: bool = False  # from outside, which is no fault of the benchmark
    timed_out: bool = False
    output: str = ""
    seconds: float = 0.0  # the time that the process was running


def create_reply(message: Message, output: str, seconds: float, timeout_seconds: float) -> Reply:
    if "value" in message:
        return Reply(message["value"], output=output, seconds=seconds)
    if _DISK_FULL.search(message.get("error", "")):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(get_cache_directory()))
    if "late" in message:
        return Reply(error=f"timed out after {timeout_seconds:g} s", timed_out=True, output=output, seconds=seconds)
    status = message.get("status", -signal.SIGKILL)
    if "error" not in message and -status in (signal.SIGKILL, signal.SIGTERM):
        return Reply(error=KILLED_REASON, killed=True, seconds=seconds)
    crash = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
    return Reply(error=message.get("error", crash), output=output, seconds=seconds)


def parse_error(reply: Reply) -> SampleError:
    if _OUT_OF_MEMORY.search(reply.error):
        return SampleError("lacks", f"does not fit in memory: {redact_and_truncate(reply.error)}")
    return SampleError("hung" if reply.timed_out else "failed", redact_and_truncate(reply.error))


def parse_result(series: Series, value: float | dict[str, Any]) -> float | SampleError:
    if isinstance(value, dict):
        kind, reason = value.copy().popitem()
        return SampleError(cast(Any, kind), redact_and_truncate(reason))
    return float(f"{value:.{4 if series.unit == 'seconds' else 6}g}")
