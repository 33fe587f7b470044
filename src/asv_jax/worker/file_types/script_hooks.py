"""The hooks that run inside a script's own interpreter. `startup/sitecustomize.py` installs them."""

from __future__ import annotations

import atexit
import json
import os
import sys

from asv_jax.worker.build_check import find_import_error
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.diagnostics import mark_diagnostics

DESCRIPTORS_VARIABLE = "ASV_JAX_SCRIPT_DESCRIPTORS"  # two file descriptors: for `sys.stderr`, and for the exit report


def _write_exit_report(descriptor: int) -> None:
    report = {"programs": COMPILE_MONITOR.program_count, "import_error": find_import_error()}
    os.write(descriptor, f"{json.dumps(report)}\n".encode())


def install_hooks() -> None:
    stderr_descriptor, report_descriptor = map(int, os.environ.pop(DESCRIPTORS_VARIABLE).split())
    # That leaves descriptor 2 to native code, whose messages are diagnostics.
    sys.stderr = os.fdopen(stderr_descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)
    mark_diagnostics()
    COMPILE_MONITOR.start_listening()
    atexit.register(_write_exit_report, report_descriptor)
