"""Marks the lines on stderr that are an installed package's diagnostics, and not the user's own output.

Warnings and a library's log messages come and go between its versions, so the host does not require both builds to
print them.
"""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

DIAGNOSTIC_MARKER = "\x1f"  # the ASCII unit separator, somewhere in each such line


def mark_lines(text: str) -> str:
    return "\n".join(line and line + DIAGNOSTIC_MARKER for line in text.split("\n"))


class _MarkedRecord(logging.LogRecord):
    def getMessage(self) -> str:
        message = super().getMessage()
        is_installed = self.pathname.startswith(sys.prefix) or self.name.startswith(("jax.", "jaxlib."))
        return mark_lines(message) if is_installed else message


def mark_diagnostics() -> None:
    format_warning = warnings.formatwarning

    def format_marked_warning(*arguments: Any, **options: Any) -> str:
        return mark_lines(format_warning(*arguments, **options))

    warnings.formatwarning = format_marked_warning
    logging.setLogRecordFactory(_MarkedRecord)
