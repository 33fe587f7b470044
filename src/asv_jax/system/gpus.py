"""The accelerators that this process may use. NVIDIA's are detected through NVML, which creates no CUDA context."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

import pynvml

CUDA = "cuda"
BUSY_UTILIZATION_PERCENT = 5
BUSY_MEMORY_MIB = 1024  # an idle GPU with a display or ECC uses a few hundred MiB


@dataclass(frozen=True)
class Gpu:
    """Any device that is not a CPU. One that only JAX reports has just a name and a platform."""

    index: int
    uuid: str
    name: str
    driver: str = ""
    capability: float = 0.0
    memory_used_mib: float = 0.0
    utilization_percent: float = 0.0
    platform: str = CUDA  # as JAX_PLATFORMS names it

    @property
    def is_busy(self) -> bool:
        return self.utilization_percent > BUSY_UTILIZATION_PERCENT or self.memory_used_mib > BUSY_MEMORY_MIB

    @property
    def is_mig_instance(self) -> bool:
        return self.uuid.startswith("MIG-")


def _query_gpu(index: int, handle: object) -> Gpu:
    """A value that the GPU does not report stays 0."""
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    gpu = Gpu(index, uuid, name, pynvml.nvmlSystemGetDriverVersion())
    with suppress(pynvml.NVMLError):
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        gpu = replace(gpu, capability=float(f"{major}.{minor}"))
    with suppress(pynvml.NVMLError):  # version 1 would count the memory that the driver reserves as used
        gpu = replace(gpu, memory_used_mib=pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used // 2**20)
    with suppress(pynvml.NVMLError):
        gpu = replace(gpu, utilization_percent=pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    return gpu


def _query_mig_instances(parent: Gpu, handle: object) -> list[Gpu]:
    """NVML names them like "NVIDIA A30 MIG 1g.6gb". The load of `parent` does not apply to a single instance."""
    instances, idle_parent = [], replace(parent, memory_used_mib=0, utilization_percent=0)
    with suppress(pynvml.NVMLError):  # no MIG support
        for mig_index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with suppress(pynvml.NVMLError):  # an unused index, or an instance that belongs to another job
                mig_handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, mig_index)
                uuid, name = pynvml.nvmlDeviceGetUUID(mig_handle), pynvml.nvmlDeviceGetName(mig_handle)
                instances.append(replace(idle_parent, uuid=uuid, name=name))
    return instances


def _query_devices() -> list[tuple[Gpu, Gpu]]:
    """Return (physical GPU, device) pairs, where a device is a MIG instance or a whole GPU that has none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # no NVIDIA driver
        return []
    try:
        handles = []
        for nvml_index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # the count includes GPUs that this job may not access
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(nvml_index))
        parents = [(_query_gpu(index, handle), handle) for index, handle in enumerate(handles)]
        return [(gpu, device) for gpu, handle in parents for device in _query_mig_instances(gpu, handle) or [gpu]]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def _matches_identifier(identifier: str, parent: Gpu, device: Gpu) -> bool:
    return identifier == str(parent.index) or parent.uuid.startswith(identifier) or device.uuid.startswith(identifier)


def detect_nvidia_gpus() -> tuple[Gpu, ...]:
    """Return the usable GPUs in the order of CUDA_VISIBLE_DEVICES, or else the least loaded first."""
    devices = _query_devices()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        gpus = [gpu for _, gpu in devices]
        gpus.sort(key=lambda gpu: (gpu.is_busy, gpu.utilization_percent, gpu.memory_used_mib))
    else:
        identifiers = filter(None, map(str.strip, visible.split(",")))
        gpus = [gpu for text in identifiers for parent, gpu in devices if _matches_identifier(text, parent, gpu)]
    if gpus and gpus[0].is_mig_instance:  # a process can use one MIG instance, and no other device with it
        return (gpus[0],)
    return tuple(gpu for gpu in gpus if not gpu.is_mig_instance)
