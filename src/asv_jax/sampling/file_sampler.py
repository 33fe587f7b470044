"""Samples a user's file, each time in a fresh view of their project."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from asv_jax.builds.base import compute_digest
from asv_jax.builds.build import Build
from asv_jax.builds.libraries import is_under_test
from asv_jax.sampling.call_log import CallLog
from asv_jax.sampling.replies import Reply
from asv_jax.sampling.round_runner import Task
from asv_jax.sampling.sampler import Sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.suites import installers
from asv_jax.suites.file_types import FileType
from asv_jax.suites.projects import find_enclosing_package
from asv_jax.suites.sandbox import Sandbox
from asv_jax.suites.series import Series
from asv_jax.suites.user_file import UserFile
from asv_jax.system.files import write_atomically
from asv_jax.system.hardware import Hardware
from asv_jax.system.redaction import redact_text
from asv_jax.worker import WITHOUT_JAX_VARIABLE
from asv_jax.worker.build_check import WRONG_BUILD_PREFIX
from asv_jax.worker.file_types.job import WHOLE_FILE_KEY, FileJob
from asv_jax.worker.file_types.perturbations import REFERENCE_SETTINGS
from asv_jax.worker.inspection import INSPECTORS

SAVED_OUTPUT_COUNT = 3  # per case and build: enough to detect run-to-run variation
REFERENCE_TIMEOUT_SECONDS = 30  # without jit, a long loop can take hours, and the reference is optional
PRELOAD_TEMPLATE = "from asv_jax.worker.file_types.task import preload_modules\n\npreload_modules({modules})\n"


class FileSampler(Sampler):
    def __init__(self, scratch: Path, hardware: Hardware, user_file: UserFile, file_type: FileType, tools: str) -> None:
        """`tools` is the directory of the tools that `file_type` needs."""
        settings = SamplingSettings(timeout_seconds=user_file.options.timeout_seconds)
        super().__init__(scratch / "preloading", scratch, hardware, settings)
        self.user_file, self.output_directory = user_file, scratch / "outputs"
        self.sandbox = Sandbox(user_file.path, [path.resolve() for path in user_file.options.shared_paths], scratch)
        self.worker_pool.variables = {
            "ASV_JAX_PYTHONPATH": os.pathsep.join(filter(None, [tools, self.sandbox.python_path])),
            **installers.create_shims(scratch / "installers"),
        }
        if not is_under_test(package := find_enclosing_package(user_file.path)):
            self.worker_pool.variables["ASV_JAX_ENCLOSING_PACKAGE"] = package
        self.call_log = CallLog()
        self._import_errors: dict[str, str] = {}  # by build
        self._output_counts: Counter[tuple[Build, str]] = Counter()  # by build and process key
        self.set_file_type(file_type)

    def set_file_type(self, file_type: FileType) -> None:
        self.file_type = file_type
        self.worker_pool.close()
        self.worker_pool.variables[WITHOUT_JAX_VARIABLE] = "1" if file_type.is_program else ""
        libraries = [] if file_type.is_program else self.user_file.source.get("libraries", [])
        modules = [f"asv_jax.worker.file_types.{file_type.module}", *file_type.preloaded, *libraries]
        write_atomically(self.suite_directory / "__init__.py", PRELOAD_TEMPLATE.format(modules=ascii(modules)))

    def get_max_live_count(self, series: Series) -> float:
        return min(super().get_max_live_count(series), self.sandbox.max_view_count)

    def can_replicate(self, series: Series) -> bool:
        return False  # they would share `FileJob.directory`

    def _create_job_task(
        self,
        build: Build,
        name: str,
        case: list[Series],
        exact_allocator: bool = False,
        timeout: float = 0,
        **options: Any,
    ) -> Task:
        user_file, process = self.user_file, case[0].process_key if case else ""
        directory = self.scratch_directory / "cases" / compute_digest(process, build.label)
        for path in (directory, self.output_directory):
            path.mkdir(parents=True, exist_ok=True)
        entries = {one.case_metadata["entry"]["key"]: one.case_metadata["entry"] for one in case}
        job = FileJob(
            self.file_type.module,
            str(user_file.path),
            user_file.options.arguments,
            user_file.options.device,
            str(directory),
            may_wait=user_file.source["may_wait"],
            cases=list(entries.values()),
            methods=sorted({one.method for one in case}),
            **options,
        )
        request = {"task": name, "module": self.suite_directory.name, "directory": str(directory), "job": asdict(job)}
        request["variables"] = self.devices.get_variables(job.device, exact_allocator=exact_allocator)
        timeout = timeout or user_file.options.timeout_seconds
        return Task(build, request, timeout, job.may_wait)

    def _run_once(self, tasks: list[Task], precision: float) -> list[Reply]:
        with ExitStack() as stack:
            views = [stack.enter_context(self.sandbox.create_view(index)) for index in range(len(tasks))]
            tasks = [replace(t, request=t.request | {"view": asdict(v)}) for t, v in zip(tasks, views, strict=True)]
            return super()._run_once(tasks, precision)

    def run_tasks(self, tasks: list[Task], precision: float = inf) -> list[Reply]:
        replies = super().run_tasks(tasks, precision)
        for task, reply in zip(tasks, replies, strict=True):
            payload, job = reply.value or {}, task.request.get("job")
            if job and not (job["perturbation"] or job["inspector"]):  # then its calls must be the usual ones
                self.call_log.add(task.build.label, payload.get("call_counts", {}), partial(self.run_tasks, [task]))
            if payload.get("skipped", "").startswith(WRONG_BUILD_PREFIX):
                self._import_errors[task.build.label] = payload["skipped"]
        return replies

    def find_invalid_samples(self) -> str:
        """Return why the samples do not measure what the user meant, or an empty string if they do."""
        name = self.user_file.path.name
        for build, error in self._import_errors.items():
            return f"There is no verdict: on {build}, {error}. Move {name} out of that package, or stop importing it."
        if inconsistency := self.call_log.find_inconsistency():
            return (
                f"There is no verdict, since the runs of {name} did not all do the same work: "
                f"{redact_text(inconsistency)}. "
                "It may resume from a file outside its project. Remove that file, and give it a path in the project."
            )
        return ""

    def list_cases(self, build: Build) -> Reply:
        tests = self.user_file.source.get("tests", [])
        return self.run_tasks([self._create_job_task(build, "survey", [], tests=tests)])[0]

    def create_task(
        self, build: Build, case: list[Series], name: str, index: int = 0, exact_allocator: bool = False, **options: Any
    ) -> Task:
        if exact_allocator:
            return self._create_job_task(build, name, case, exact_allocator=True)
        if name in INSPECTORS:
            return self._create_job_task(build, "sample", case, inspector=name, inspector_directory=options["to"])
        key = build, case[0].process_key
        saves_output = options.get("check") or self._output_counts[key] < SAVED_OUTPUT_COUNT
        self._output_counts[key] += 1
        return self._create_job_task(
            build, name, case, output_directory=str(self.output_directory) if saves_output else ""
        )

    def get_series_value(self, payload: dict[str, Any], series: Series) -> float | dict[str, str]:
        values = payload["values"].get(series.case_metadata["entry"]["key"], {})
        value: float | dict[str, str] = values.get(series.method, {"skipped": "not reached"})
        return value

    def run_perturbed(self, build: Build, series: Series, perturbation: str) -> dict[str, str]:
        """Return the output file of each case under `perturbation`, or an empty dict if the run fails."""
        timeout = (
            min(self.user_file.options.timeout_seconds, REFERENCE_TIMEOUT_SECONDS)
            if perturbation in REFERENCE_SETTINGS
            else 0
        )
        task = self._create_job_task(
            build,
            "sample",
            [series],
            timeout=timeout,
            output_directory=str(self.output_directory),
            perturbation=perturbation,
        )
        return dict((self.run_tasks([task])[0].value or {}).get("output", {}).get("kept", {}))


def get_output_key(series: Series) -> str:
    """The functions of a script have no output of their own, so they use the script's printed output."""
    return (
        WHOLE_FILE_KEY if series.case_metadata.get("process") == "watch" else str(series.case_metadata["entry"]["key"])
    )
