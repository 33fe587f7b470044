"""Runs the cases of a suite in workers, one sample per process."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import threadpoolctl

from asv_jax.builds.base import compute_digest
from asv_jax.builds.build import Build
from asv_jax.errors import log_message
from asv_jax.sampling.case_inputs import CaseInputs
from asv_jax.sampling.devices import Devices
from asv_jax.sampling.replies import Reply, parse_error, parse_result
from asv_jax.sampling.round_runner import Task
from asv_jax.sampling.settings import FULL_SUITE_VARIABLE, SamplingSettings
from asv_jax.sampling.worker_pool import WorkerPool
from asv_jax.sampling.worker_process import NEEDS_SPAWN_VALUE, START_TIMEOUT_SECONDS
from asv_jax.storage.records import SampleError
from asv_jax.storage.run_file import Sample
from asv_jax.suites.series import Series
from asv_jax.system import hardware
from asv_jax.system.files import create_scratch_directory
from asv_jax.system.hardware import Hardware, get_usable_memory
from asv_jax.system.machine_lock import acquire_machine_lock
from asv_jax.system.redaction import redact_and_truncate
from asv_jax.worker.memory import INEXACT_ALLOCATOR_REASON
from asv_jax.worker.messages import Message


@dataclass(frozen=True, eq=False)
class ProcessRequest:
    build: Build
    series: list[Series]  # with one process key

    @property
    def process_key(self) -> str:
        return self.series[0].process_key


class Sampler:
    def __init__(self, suite: Path, scratch: Path, hardware: Hardware, settings: SamplingSettings) -> None:
        self.suite_directory, self.scratch_directory, self.settings = suite.resolve(), scratch, settings
        self.worker_pool = WorkerPool(self.suite_directory, scratch, settings.fork, hardware.core_count)
        self.devices = Devices(hardware, self.worker_pool)
        self._inputs = CaseInputs(self.worker_pool)
        self._checked: set[tuple[Build, str]] = set()  # processes whose output was right
        self._failed: set[tuple[Build, str]] = set()

    @property
    def hardware(self) -> Hardware:
        return self.devices.hardware

    def get_skip_reason(self, series: Series, build: Build | None = None) -> str:
        """Return why a case cannot run on this machine or on `build`, if that is known without running it."""
        if series.device == "gpu" and not self.hardware.gpu:
            return "no GPU"
        if not self.settings.is_selected(series):
            reason = "large" if series.case_metadata.get("large") else "not in the default suite"
            return f"{reason}: set {FULL_SUITE_VARIABLE}=1"
        if series.case_metadata.get("memory", 0) > get_usable_memory():  # inputs are made on the host
            return f"needs {series.case_metadata['memory'] / 1e9:.0f} GB of memory"
        if build is None or series.device == "cpu":
            return ""
        return self.devices.get_unavailable_reason(build) if series.device else self.devices.get_fallback_reason(build)

    def get_module_name(self, name: str) -> str:
        return ".".join(filter(None, [self.suite_directory.name, name]))

    def get_device_variables(self, series: Series, exact_allocator: bool = False) -> dict[str, str]:
        return self.devices.get_variables(
            series.device, all_gpus=bool(series.case_metadata.get("all_gpus")), exact_allocator=exact_allocator
        )

    def get_timeout(self, series: Series) -> float:
        return self.settings.get_timeout(series)

    def get_max_live_count(self, series: Series) -> float:
        """Return how many processes of `series` may be alive at once. Only one ever holds an accelerator."""
        return 1 if self.hardware.gpu and series.device != "cpu" else inf

    def can_replicate(self, series: Series) -> bool:
        """Return whether two live processes of `series` on one build keep out of each other's files."""
        return not series.benchmark.get("setup_cache_key")

    def has_failed(self, request: ProcessRequest) -> bool:
        return (request.build, request.process_key) in self._failed

    def create_task(
        self, build: Build, case: list[Series], name: str, index: int = 0, exact_allocator: bool = False, **options: Any
    ) -> Task | Reply:
        """Create the case's inputs on first use, and return the reply if that fails.

        `index` is the process's in its round. `exact_allocator` is for counting device memory.
        """
        first, may_wait = case[0], any(series.benchmark_metadata.get("may_wait") for series in case)
        request = {
            "module": self.get_module_name(first.benchmark_metadata["module"]),
            "owner": first.benchmark_metadata["owner"],
            "methods": [series.method for series in case],
            "index": first.index,
            "directory": str(self._inputs.create_directory(build, first, index)),
            "variables": self.get_device_variables(first, exact_allocator),
            "attributes": self.settings.attributes,
        }
        timeout = self.get_timeout(first)
        if reply := self._inputs.prepare_once(build, first, request, timeout):
            return reply
        if name == "sample":
            options |= {"check": options["check"] or (build, first.process_key) not in self._checked}
            options |= {"may_wait": may_wait}
        return Task(build, {**request, "task": name, "options": options}, timeout, may_wait)

    def _run_once(self, tasks: list[Task], precision: float) -> list[Reply]:
        return self.worker_pool.run_tasks(tasks, precision)

    def run_tasks(self, tasks: list[Task], precision: float = inf) -> list[Reply]:
        """Run `tasks` as one round, and again if a server has to start without JAX."""
        while True:
            replies = self._run_once(tasks, precision)
            if all(reply.value != NEEDS_SPAWN_VALUE for reply in replies):
                return replies

    def run_task(self, build: Build, case: list[Series], name: str, **options: Any) -> Reply:
        task = self.create_task(build, case, name, **options)
        return task if isinstance(task, Reply) else self.run_tasks([task])[0]

    def send_request(self, build: Build, request: Message, timeout: float) -> Reply:
        return self.run_tasks([Task(build, request, timeout)])[0]

    def get_system_info(self, build: Build, device: str) -> str:
        """Return JAX's description of its environment."""
        request = {"task": "system", "module": "jax", "directory": str(self.scratch_directory)}
        variables = self.devices.get_variables(device)
        reply = self.worker_pool.send_request(build, {**request, "variables": variables}, START_TIMEOUT_SECONDS)
        return str(reply.value["text"]) if reply.value else ""

    def get_series_value(self, payload: dict[str, Any], series: Series) -> float | dict[str, str]:
        """Extract the value of `series` from a reply's `payload`."""
        value: float | dict[str, str] = payload["values"][series.method]
        return value

    def _create_sample_task(self, request: ProcessRequest, index: int, cached: bool, check: bool) -> Task | Reply:
        build, installation = request.build, self.worker_pool.get_installation(request.build)
        if skip_reason := self.get_skip_reason(request.series[0], build):
            return Reply({"skipped": skip_reason})
        cache_name = f"compiled-{compute_digest(str(installation.python), build.label, build.variables)}"
        # The attempt that confirms a failure runs without the cache, which could be the cause.
        cache = str(self.scratch_directory / cache_name) if cached and not self.has_failed(request) else None
        return self.create_task(
            build, request.series, "sample", index, quick=self.settings.quick, check=check, cache=cache
        )

    def take_samples(
        self, requests: list[ProcessRequest], cached: bool = False, precision: float = inf, check: bool = False
    ) -> list[Sample]:
        """Take a sample for each of `requests`, from processes that are alive together.

        `cached` enables the compilation cache for a plain benchmark's setup. `check` validates the output even if it
        has passed before. `precision` is as in `RoundRunner`.
        """
        start_time = time.monotonic()
        planned = [self._create_sample_task(request, index, cached, check) for index, request in enumerate(requests)]
        received = iter(self.run_tasks([task for task in planned if isinstance(task, Task)], precision))
        replies = [next(received) if isinstance(task, Task) else task for task in planned]
        # Processes overlap, so each gets its share of the elapsed time.
        time_scale = (time.monotonic() - start_time) / (sum(reply.seconds for reply in replies) or inf)
        return [
            self._create_sample(request, reply, reply.seconds * time_scale)
            for request, reply in zip(requests, replies, strict=True)
        ]

    def take_checked_sample(self, build: Build, series: list[Series]) -> Sample:
        return self.take_samples([ProcessRequest(build, series)], check=True)[0]

    def _create_sample(self, request: ProcessRequest, reply: Reply, seconds: float) -> Sample:
        build, series, key = request.build, request.series, (request.build, request.process_key)
        if self.settings.show_output and reply.output.strip():
            log_message(f"{series[0].case} wrote:\n{reply.output.rstrip()}")
        if reply.killed:
            return Sample(seconds=seconds)
        if reply.error:
            self._failed.add(key)
            return Sample(dict.fromkeys((one.name for one in series), parse_error(reply)), seconds)
        if "skipped" not in reply.value:
            self._checked.add(key)
        values = {
            one: reply.value if "skipped" in reply.value else self.get_series_value(reply.value, one) for one in series
        }
        results = {one.name: parse_result(one, value) for one, value in values.items()}
        inexact_series = [one for one in series if values[one] == {"skipped": INEXACT_ALLOCATOR_REASON}]
        if inexact_series and self.devices.can_count_memory:
            results |= self._measure_device_memory(build, inexact_series)
        device, output = reply.value.get("device", ""), reply.value.get("output")
        return Sample(results, seconds, device, output)

    def _measure_device_memory(self, build: Build, series: list[Series]) -> dict[str, float | SampleError]:
        """Use a separate process, since the exact allocator would distort timings."""
        reply = self.run_task(build, series, "sample", exact_allocator=True, quick=True, check=False, cache=None)
        if error := reply.error or reply.value.get("skipped"):  # the case itself has just run
            return {
                one.name: SampleError("skipped", f"device memory cannot be read: {redact_and_truncate(error)}")
                for one in series
            }
        return {one.name: parse_result(one, self.get_series_value(reply.value, one)) for one in series}


def open_sampler(suite: Path, settings: SamplingSettings) -> AbstractContextManager[Sampler]:
    return open_locked_sampler(
        lambda directory, detected_hardware: Sampler(suite, directory, detected_hardware, settings)
    )


@contextmanager
def open_locked_sampler[AnySampler: Sampler](
    create_sampler: Callable[[Path, Hardware], AnySampler],
) -> Iterator[AnySampler]:
    """Hold the machine lock while the sampler is open. `create_sampler` takes a scratch directory."""
    # Between rounds we solve small equations, and idle BLAS threads would go on spinning beside the next sample.
    with acquire_machine_lock(), create_scratch_directory() as directory, threadpoolctl.threadpool_limits(1):
        detected_hardware = hardware.detect_hardware()
        if (gpu := detected_hardware.gpu) and gpu.is_busy:
            log_message(f"Another process is using GPU {gpu.index} ({gpu.name}), so its times may be too high.")
        sampler = create_sampler(directory, detected_hardware)
        with closing(sampler.worker_pool):
            yield sampler
