"""Which device a case runs on, and whether a build can use it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv_jax.builds import cuda
from asv_jax.builds.build import Build
from asv_jax.errors import log_message
from asv_jax.sampling.replies import Reply
from asv_jax.sampling.worker_pool import WorkerPool
from asv_jax.system.gpus import CUDA, Gpu
from asv_jax.system.hardware import Hardware
from asv_jax.system.redaction import redact_and_truncate
from asv_jax.worker.memory import EXACT_ALLOCATOR_VARIABLES

CHECK_TIMEOUT_SECONDS = 60  # a device starts in a few seconds, but can deadlock after an unsafe fork


class Devices:
    def __init__(self, hardware: Hardware, worker_pool: WorkerPool) -> None:
        self.hardware, self._worker_pool = hardware, worker_pool
        self.has_failed = False  # whether a build could not start a device that it has the plugin for
        self._unavailable_reasons: dict[tuple[Path, str], str] = {}  # by interpreter and overlay

    @property
    def can_count_memory(self) -> bool:
        return bool(self.hardware.gpu and self.hardware.gpu.platform == CUDA)

    def get_variables(self, device: str, *, all_gpus: bool = False, exact_allocator: bool = False) -> dict[str, str]:
        """`device` is empty for a benchmark that runs wherever JAX puts it. `exact_allocator` is for device memory."""
        gpu = self.hardware.gpu
        if device == "cpu" or not gpu:
            return {"JAX_PLATFORMS": "cpu"}
        variables = dict(EXACT_ALLOCATOR_VARIABLES) if exact_allocator and self.can_count_memory else {}
        if gpu.uuid:
            used = self.hardware.gpus if all_gpus else [gpu]
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(one.uuid for one in used)
        # Naming the platform makes JAX raise where it would fall back to the CPU.
        return {**variables, "JAX_PLATFORMS": f"{gpu.platform},cpu"} if device else variables

    def run_check(self, build: Build, task: str, variables: dict[str, str], **options: Any) -> Reply:
        """Run the function `task` of `worker.device_checks`."""
        request = {"task": task, "module": "jax", "directory": str(self._worker_pool.scratch), "options": options}
        return self._worker_pool.send_request(build, {**request, "variables": variables}, CHECK_TIMEOUT_SECONDS)

    def _start_device(self, build: Build, variables: dict[str, str]) -> Reply:
        """Start the device, and disable forking permanently if it starts only in a new interpreter."""
        # Exclude a variation's flags: an invalid one must fail its cases, not the device check.
        variables = {**variables, "XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        reply = self.run_check(build, "start_device", variables)
        if reply.error and self._worker_pool.fork:
            self._worker_pool.set_forking(False)
            forked_reply, reply = reply, self.run_check(build, "start_device", variables)
            if reply.error:
                self._worker_pool.set_forking(True)
            else:
                log_message(
                    f"The device does not start in a fork ({redact_and_truncate(forked_reply.error)}), "
                    "so each sample imports JAX anew."
                )
        return reply

    def detect_accelerator(self, build: Build) -> None:
        """Add a device of an installed JAX that NVML does not list: ROCm, a TPU or Metal."""
        installation, gpu = self._worker_pool.get_installation(build), self.hardware.gpu
        if (installation.python, installation.overlay_directory) in self._unavailable_reasons or (
            gpu and (installation.cuda_major or not gpu.uuid)
        ):
            return
        reply = self._start_device(build, {})
        if reply.error:
            self.has_failed |= not installation.cuda_major  # CUDA's plugin is often installed where there is no card
            log_message(
                f"{build.label} cannot start its own device, so only the CPU is measured: "
                f"{redact_and_truncate(reply.error)}"
            )
        elif reply.value["platform"] != "cpu":
            platform, kind = reply.value["platform"], reply.value["kind"]
            name = kind if platform == CUDA or platform.lower() in kind.lower() else f"{kind} ({platform})"
            found = tuple(Gpu(index, "", name, platform=platform) for index in range(reply.value["count"]))
            self.hardware = replace(self.hardware, gpus=found)
            self._unavailable_reasons[installation.python, installation.overlay_directory] = ""
            log_message(f"This JAX runs on {self.hardware.accelerators}, which the 'gpu' cases will use.")

    def get_unavailable_reason(self, build: Build) -> str:
        """Return why `build` cannot use the machine's accelerator, or an empty string."""
        installation, gpu = self._worker_pool.get_installation(build), self.hardware.gpu
        if not gpu:
            return "no GPU"
        if gpu.uuid and not installation.cuda_major:
            return installation.gpu_unavailable_reason or "this environment has no CUDA support"
        key = installation.python, installation.overlay_directory
        if key not in self._unavailable_reasons:
            reply = self._start_device(build, self.get_variables("gpu"))
            error = reply.error or ("" if reply.value["platform"] == gpu.platform else "it falls back to the CPU")
            self._unavailable_reasons[key] = error and f"JAX cannot start the {gpu.name}: {redact_and_truncate(error)}"
            if error and installation.cuda_major:
                self.has_failed = True
                log_message(f"The GPU cases of {build.label} are skipped. {self._unavailable_reasons[key]}")
        return self._unavailable_reasons[key]

    def get_fallback_reason(self, build: Build) -> str:
        """Return why a benchmark without a device would use the CPU on `build` and the GPU on other releases."""
        installation, cuda_device = (
            self._worker_pool.get_installation(build),
            cuda.CudaDevice.from_gpu(self.hardware.gpu),
        )
        is_meant_for_gpu = (
            cuda_device and cuda_device.cuda_majors and (installation.cuda_major or installation.gpu_unavailable_reason)
        )
        return self.get_unavailable_reason(build) if is_meant_for_gpu else ""
