"""Notebooks, and scripts with IPython's magics, run by IPython. Each cell, `%time` and `%timeit` is a case."""

from __future__ import annotations

import functools
import io
import os
import re
import tempfile
import tokenize
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magics import execution
from traitlets.config import Config

from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.diagnostics import mark_diagnostics
from asv_jax.worker.file_types.job import CaseEntry, FileJob, create_case_entry
from asv_jax.worker.task_process import describe_error

# Installing would change the release under test. Installers that a shell starts are skipped by shims on PATH.
SKIPPED_MAGICS = ("pip", "uv", "conda", "mamba", "micromamba", "matplotlib")
_CELL_START = re.compile(r"(?m)^(?=%%\w|# ?%%|# In ?\[|In \[\d+\]:)")
_CELL_HEADER = re.compile(r"\A(?:# ?%%.*|# In ?\[.*)\n")


class Cell(NamedTuple):
    name: str
    source: str
    may_fail: bool = False

    @property
    def has_only_timeit(self) -> bool:
        """Whether the cell's `%timeit` cases cover all of its work."""
        lines = [line.strip() for line in self.source.splitlines() if line.strip() and line.strip()[0] != "#"]
        return not lines or lines[0].startswith("%%timeit") or all(line.startswith("%timeit") for line in lines)


def _get_first_line(code: str) -> str:
    return next((line.strip() for line in code.splitlines() if line.strip() and line.strip()[0] not in "#%"), "")


def _read_cells(job: FileJob) -> list[Cell]:
    if job.path.suffix.lower() != ".ipynb":
        with tokenize.open(job.file) as stream:
            parts = [part for part in _CELL_START.split(stream.read()) if part.strip()]
        names = [f"cell {number}" for number in range(1, len(parts) + 1)] if parts[1:] else ["the rest"]
        return [Cell(name, _CELL_HEADER.sub("", part)) for name, part in zip(names, parts)]
    notebook = nbformat.reads(job.path.read_text(encoding="utf-8-sig"), as_version=4)
    cells = []
    for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        has_failed = any(output.output_type == "error" for output in cell.get("outputs", []))
        may_fail = has_failed or "raises-exception" in cell.metadata.get("tags", [])
        cells.append(Cell(f"cell {number}", cell.source, may_fail))
    return cells


class _Shell:
    def __init__(self, job: FileJob, collector: Collector) -> None:
        os.environ.setdefault("MPLBACKEND", "agg")
        config = Config({"HistoryManager": {"enabled": False}})
        self.shell = InteractiveShell.instance(config=config, ipython_dir=tempfile.mkdtemp(dir=job.directory))
        self.collector, self.cell_name = collector, ""
        self.entries: list[CaseEntry] = []
        self._stderr = io.StringIO()  # shared by all cells, since a logging handler keeps its first stream
        self._key_counts: Counter[str] = Counter()
        self._timeit_key = ""  # the key of the `%timeit` that is running
        magics = self.shell.magics_manager.magics
        # The table may hold a lazy placeholder for a magic, which `find_magic` resolves.
        magics["line"]["time"] = self._wrap_time(self.shell.find_magic("time"))
        for magic_kind in ("line", "cell"):
            magics[magic_kind]["timeit"] = self._wrap_timeit(self.shell.find_magic("timeit", magic_kind))
        magics["line"].update(dict.fromkeys(SKIPPED_MAGICS, lambda line: None))
        mark_diagnostics()
        execution.Timer.timeit = lambda timer, number: self._time_iteration(timer) * number
        job.set_script_context()

    def _add_entry(self, kind: str, magic: str, code: str) -> str:
        first_line = _get_first_line(code)
        key = f"{magic} {first_line}" + (f", in {self.cell_name}" if self.cell_name.startswith("cell") else "")
        self._key_counts[key] += 1
        key += f" (use {self._key_counts[key]})" if self._key_counts[key] > 1 else ""
        self.entries.append(create_case_entry(kind, key, code=first_line))
        return key

    def _wrap_time(self, magic: Any) -> Any:
        @functools.wraps(magic)
        def time(line: str = "", **options: Any) -> Any:
            with self.collector.measure_once(self._add_entry("Cell", "%time", line)):
                return magic(line, **options)

        return time

    def _wrap_timeit(self, magic: Any) -> Any:
        @functools.wraps(magic)
        def timeit(line: str = "", cell: str | None = None, **options: Any) -> Any:
            self._timeit_key = self._add_entry("Timeit", "%%timeit" if cell else "%timeit", cell or line)
            return magic(line, cell, **options)

        return timeit

    def _time_iteration(self, timer: Any) -> float:
        """Return the seconds per iteration. IPython calls this many times, and only the first call runs the loop."""
        if not hasattr(timer, "seconds"):
            timer.inner(self.collector.measure_loop(self._timeit_key), timer.timer)
            timer.seconds = self.collector.values.get(self._timeit_key, {}).get("time_run", 1.0)
        return float(timer.seconds)

    def execute_cell(self, cell: Cell) -> BaseException | None:
        self.cell_name, stdout, program_count = cell.name, io.StringIO(), COMPILE_MONITOR.program_count
        self._stderr.seek(0)
        self._stderr.truncate()
        with redirect_stdout(stdout), redirect_stderr(self._stderr), self.collector.measure_once(cell.name):
            result = self.shell.run_cell(cell.source)
        if not any(entry["kind"] == "Timeit" for entry in self.entries):  # whose iteration count depends on speed
            COMPILE_MONITOR.record_program_count(cell.name, COMPILE_MONITOR.program_count - program_count)
        error: BaseException | None = result.error_before_exec or result.error_in_exec
        if error is None:
            self.collector.save_text(cell.name, f"{self._stderr.getvalue()}\n{stdout.getvalue()}")
        return None if isinstance(error, SystemExit) and not error.code else error


def _run_cells(job: FileJob, collector: Collector) -> list[CaseEntry]:
    shell, entries, stop_reason = _Shell(job, collector), [], ""
    for cell in _read_cells(job):
        error = None if stop_reason else shell.execute_cell(cell)
        if not cell.has_only_timeit or (error and not shell.entries):
            first_line = _get_first_line(cell.source) if cell.name.startswith("cell") else ""
            title = f"{cell.name}: {first_line}" if first_line else cell.name
            entries.append(create_case_entry("Cell", cell.name, title, code=first_line))
        entries += shell.entries
        if stop_reason:
            collector.record_error(cell.name, "skipped", stop_reason)
        elif error:
            unfinished = [entry["key"] for entry in shell.entries if entry["key"] not in collector.values]
            kind = "skipped" if cell.may_fail else "failed"
            collector.record_error(cell.name, "skipped" if unfinished else kind, describe_error(error))
            for key in unfinished:
                collector.record_error(key, kind, describe_error(error))
            stop_reason = "" if cell.may_fail else f"{cell.name} failed"
        shell.entries = []
    return entries


def discover_cases(job: FileJob) -> list[CaseEntry]:
    return _run_cells(job, Collector(job))


def run_cases(job: FileJob, collector: Collector) -> None:
    _run_cells(job, collector)
