"""Dispatches a request to its task, in a fresh process."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from asv_jax.worker import build_check, device_checks, discovery, heap, inspection, sampling, view
from asv_jax.worker.file_types import task as file_task
from asv_jax.worker.file_types.job import FileJob

PRELOADED_WITH: dict[str, str] | None = None  # the import-time variables when the server imported JAX
_BENCHMARK_TASKS: dict[str, Any] = {
    "prepare": sampling.prepare_case,
    "sample": sampling.sample_case,
    "profile": inspection.profile_case,
}
_FILE_TASKS = {"survey": file_task.survey_job, "sample": file_task.sample_job}


def get_import_time_variables() -> dict[str, str]:
    """Return the environment variables that JAX and NumPy read only when they are imported."""
    prefixes = ("JAX_", "OMP_", "OPENBLAS_", "MKL_")
    return {k: v for k, v in os.environ.items() if k.startswith(prefixes) and not k.startswith("JAX_PLATFORM")}


def _has_late_variables() -> bool:
    """Return whether the benchmark changed import-time variables after the server had imported JAX."""
    return PRELOADED_WITH not in (None, get_import_time_variables())


def _run_benchmark_task(request: dict[str, Any]) -> Any:
    case = sampling.load_case(request)
    if _has_late_variables():
        return None
    if request["task"] in inspection.INSPECTORS:
        return inspection.inspect_case(case, request["task"], **request["options"])
    return _BENCHMARK_TASKS[request["task"]](case, **request["options"])


def _run_file_task(request: dict[str, Any]) -> Any:
    view.enter_view(view.View(**request["view"]))
    return _FILE_TASKS[request["task"]](FileJob(**request["job"] | {"mirror": request["view"]["mirror"]}))


def _run_script(request: dict[str, Any]) -> dict[str, Any]:
    """Run a stand-alone script. In a view it replaces the tracked file, whose paths may start from `__file__`."""
    if "view" in request:
        view.enter_view(view.View(**request["view"]))
        Path(request["path"]).unlink()
    Path(request["path"]).write_text(request["text"], encoding="utf-8")
    process = subprocess.run(request["command"], capture_output=True, errors="replace", check=False)
    return {"status": process.returncode, "stdout": process.stdout}


def run_task(request: dict[str, Any]) -> Any:
    if request["task"] == "discover":
        return discovery.discover_benchmarks(request["suite"], request["module"], request["check"])
    os.chdir(request["directory"])
    os.environ.update(request["variables"])
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_platforms", os.environ.get("JAX_PLATFORMS"))
    if request["task"] == "system":
        return inspection.describe_system()
    if request["task"] == "run_script":
        return _run_script(request)
    heap.randomize_layout()
    try:
        if request["task"] in device_checks.TASKS:
            return device_checks.TASKS[request["task"]](**request["options"])
        result = _run_file_task(request) if "job" in request else _run_benchmark_task(request)
        if request["task"] == "sample" and (import_error := build_check.find_import_error()):
            result = {"skipped": import_error}
    except SkipNotImplemented as reason:
        result = {"skipped": str(reason) or "the benchmark skipped itself"}
    except Exception:
        if not _has_late_variables():
            raise
    return {"needs_spawn": True} if _has_late_variables() else result
