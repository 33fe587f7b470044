"""A fake `pynvml` module, with NVML's function names. `install_fake_nvml` makes the host import it."""

import json
import os
import shutil
import sys
from types import SimpleNamespace

nvmlMemory_v2 = 0x02000028


class NVMLError(Exception):
    pass


def create_gpu(uuid, name="NVIDIA A40", capability=(8, 6), memory_mib=3, utilization=0, mig_instances=None):
    """A value of None makes its query raise NVMLError. `mig_instances` is a list of GPUs, with None where unused."""
    return dict(locals())


def install_fake_nvml(directory, monkeypatch, gpus, visible=None):
    """Fake `gpus` in this process, and in subprocesses that have `directory` on their PYTHONPATH."""
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(__file__, directory / "pynvml.py")
    monkeypatch.setattr("asv_jax.system.gpus.pynvml", sys.modules[__name__])
    monkeypatch.setenv("FAKE_NVML_GPUS", json.dumps(gpus))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)


def _require_value(value):
    if value is None:
        raise NVMLError
    return value


def _load_gpus():
    return _require_value(json.loads(os.environ["FAKE_NVML_GPUS"]))


def nvmlInit():
    _load_gpus()


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion():
    return "550.54.15"


def nvmlDeviceGetCount():
    return len(_load_gpus())


def nvmlDeviceGetHandleByIndex(index):
    return _require_value(_load_gpus()[index])


def nvmlDeviceGetUUID(handle):
    return handle["uuid"]


def nvmlDeviceGetName(handle):
    return handle["name"]


def nvmlDeviceGetCudaComputeCapability(handle):
    return _require_value(handle["capability"])


def nvmlDeviceGetMemoryInfo(handle, version):
    return SimpleNamespace(used=_require_value(handle["memory_mib"]) * 2**20)


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=_require_value(handle["utilization"]))


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return len(_require_value(handle["mig_instances"]))


def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
    return _require_value(handle["mig_instances"][index])
