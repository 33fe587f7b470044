"""The tasks that the host requests for a user's file."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asv_jax.worker import backend
from asv_jax.worker.file_types import perturbations
from asv_jax.worker.file_types.collectors import Collector, InspectionCollector, TimingCollector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.job import FileJob
from asv_jax.worker.interleaving import CONNECTION, Section


def preload_modules(modules: list[str]) -> None:
    """Import the file's libraries once for all its samples.

    The file itself is imported by each process, in its own view, since importing it may read and write.
    """
    for name in modules:
        with suppress(Exception):  # then each sample fails with the reason
            importlib.import_module(name)


def survey_job(job: FileJob) -> dict[str, Any]:
    COMPILE_MONITOR.start_listening()
    cases = importlib.import_module(f"asv_jax.worker.file_types.{job.file_type_module}").discover_cases(job)
    return {"cases": cases, "call_counts": COMPILE_MONITOR.call_counts}


def measure_job(job: FileJob, run_cases: Callable[[FileJob, Collector], None]) -> dict[str, Any]:
    collector = InspectionCollector(job) if job.inspector else TimingCollector(job)
    COMPILE_MONITOR.start_listening()
    COMPILE_MONITOR.record_plans()
    perturbations.apply_perturbation(job.perturbation)
    with CONNECTION.run_section(Section.TIMED, enabled=job.is_timed_once):
        run_cases(job, collector)
    backend.require_device(job.device)
    output = {"ran_jax": collector.ran_jax or COMPILE_MONITOR.has_events, "kept": collector.output_files}
    return {
        "values": collector.values,
        "device": job.device,
        "output": output,
        "call_counts": COMPILE_MONITOR.call_counts,
        **collector.inspection_result,
    }


def sample_job(job: FileJob) -> dict[str, Any]:
    return measure_job(job, importlib.import_module(f"asv_jax.worker.file_types.{job.file_type_module}").run_cases)
