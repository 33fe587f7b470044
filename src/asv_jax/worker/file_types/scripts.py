"""Any other script. It runs as `python FILE` for whole-process metrics, and profiled for per-function metrics."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from asv_jax.worker.clock import read_active_time
from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.diagnostics import DIAGNOSTIC_MARKER, mark_lines
from asv_jax.worker.file_types.job import SCRIPT_SCOPE, WHOLE_FILE_KEY, CaseEntry, FileJob
from asv_jax.worker.file_types.script_hooks import DESCRIPTORS_VARIABLE
from asv_jax.worker.interleaving import CONNECTION


class _Process:
    """Runs a fresh interpreter to completion. It inherits this process's peak memory, so JAX must not be imported."""

    def __init__(self, *arguments: str, inherited_descriptors: Sequence[int] = ()) -> None:
        with ExitStack() as stack:
            streams = [stack.enter_context(_create_temporary_file()) for _ in range(4)]
            stdout, native_stderr, *hook_streams = streams
            descriptors = [stream.fileno() for stream in hook_streams]
            environment = {**os.environ, DESCRIPTORS_VARIABLE: " ".join(map(str, descriptors))}
            command = [sys.executable, *arguments]
            start_time = read_active_time()
            process = subprocess.Popen(
                command,
                stdout=stdout,
                stderr=native_stderr,
                pass_fds=[*descriptors, *inherited_descriptors],
                env=environment,
            )
            _, status, usage = os.wait4(process.pid, 0)
            self.seconds = read_active_time() - start_time
            process.returncode = os.waitstatus_to_exitcode(status)
            self.peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            output, native_errors, errors, reports = map(_read_from_start, streams)
        self.output = "\n".join([mark_lines(native_errors), errors, output])
        self.report = json.loads(reports.splitlines()[-1]) if reports else {}  # `os._exit` leaves none
        errors = (native_errors + errors).replace(DIAGNOSTIC_MARKER, "")
        sys.stderr.write(errors)
        if process.returncode < 0:
            raise ChildProcessError(f"crashed: {signal.strsignal(-process.returncode)}")
        if process.returncode:
            lines = [line for line in errors.partition("\n--------")[0].splitlines() if line.strip()]
            raise ChildProcessError(lines[-1] if lines else f"exited with status {process.returncode}")
        if self.report.get("import_error"):
            raise SkipNotImplemented(self.report["import_error"])


def _create_temporary_file() -> IO[str]:
    directory = os.environ["ASV_JAX_SCRATCH"]
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="", dir=directory)


def _read_from_start(stream: IO[str]) -> str:
    stream.seek(0)
    return stream.read()


def _run_profiled(job: FileJob) -> tuple[_Process, dict[str, Any]]:
    result_path = Path(job.directory, f"profiled-{os.getpid()}.json")
    arguments = json.dumps(asdict(job)), str(result_path), *map(str, CONNECTION.descriptors)
    module = "asv_jax.worker.file_types.profiled_script"
    process = _Process("-m", module, *arguments, inherited_descriptors=CONNECTION.descriptors)
    if not result_path.exists():
        raise ChildProcessError("it ends without returning to Python")
    result = json.loads(result_path.read_bytes())
    result_path.unlink()
    return process, result


def discover_cases(job: FileJob) -> list[CaseEntry]:
    result = _run_profiled(job)[1]
    COMPILE_MONITOR.call_counts = result["call_counts"]
    return list(result["cases"])


def run_cases(job: FileJob, collector: Collector) -> None:
    is_whole_file = job.cases[0]["key"] == WHOLE_FILE_KEY
    if is_whole_file and not job.perturbation and not job.inspector:
        process = _Process(job.file, *job.arguments)
        collector.values[WHOLE_FILE_KEY] = {"time_run": process.seconds, "peakmem_run": process.peak_bytes}
        collector.ran_jax = job.cases[0]["ran_jax"]
        if process.report:
            COMPILE_MONITOR.record_program_count(SCRIPT_SCOPE, process.report["programs"])
    else:
        try:
            process, result = _run_profiled(job)
        except ChildProcessError as error:  # the profiler may be the cause, so only the whole-file case reports failure
            for case in job.cases:
                collector.record_error(case["key"], "skipped", f"not profiled: {error}")
            return
        collector.values, collector.ran_jax = result.pop("values"), result.pop("output")["ran_jax"]
        collector.inspection_result = result
    collector.save_text(WHOLE_FILE_KEY, process.output)
