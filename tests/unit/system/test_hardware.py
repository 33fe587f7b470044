import os
import time
from pathlib import Path

import pytest
from fake_nvml import create_gpu, install_fake_nvml
from support import CATALOGUE

from asv_jax.builds.base import Installation
from asv_jax.builds.cuda import CudaDevice
from asv_jax.errors import UserError
from asv_jax.system import cgroups, hardware
from asv_jax.system.gpus import Gpu, detect_nvidia_gpus
from asv_jax.worker import timing

GPUS = [create_gpu("GPU-aaa", memory_mib=30000, utilization=97), create_gpu("GPU-bbb", utilization=None)]
A30_INSTANCES = [create_gpu("MIG-111", "NVIDIA A30 MIG 1g.6gb"), None]
A100_INSTANCES = [
    create_gpu("MIG-222", "NVIDIA A100 MIG 3g.20gb"),
    None,
    create_gpu("MIG-333", "NVIDIA A100 MIG 1g.5gb"),
]
MIG_GPUS = [
    create_gpu("GPU-aaa", "NVIDIA A30", memory_mib=9000, utilization=None, mig_instances=A30_INSTANCES),
    create_gpu("GPU-bbb", "NVIDIA A100", memory_mib=9000, utilization=None, mig_instances=A100_INSTANCES),
]


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (None, ()),
        (GPUS[:1], (Gpu(0, "GPU-aaa", "NVIDIA A40", "550.54.15", 8.6, 30000, 97),)),
        ([None, GPUS[1]], (Gpu(0, "GPU-bbb", "NVIDIA A40", "550.54.15", 8.6, 3, 0),)),
    ],
    ids=["no driver", "all fields", "inaccessible gpu"],
)
def test_gpus_are_read_from_nvml(tmp_path, monkeypatch, gpus, expected):
    install_fake_nvml(tmp_path, monkeypatch, gpus, visible="0")
    assert detect_nvidia_gpus() == expected


@pytest.mark.parametrize(
    ("visible", "order", "name"),
    [
        (None, [1, 0], "2x NVIDIA A40"),
        ("0", [0], "NVIDIA A40"),
        ("GPU-bb,0", [1, 0], "2x NVIDIA A40"),
        ("", [], ""),
        ("-1", [], ""),
    ],
)
def test_gpus_are_ordered_by_cuda_visible_devices_or_else_by_load(tmp_path, monkeypatch, visible, order, name):
    install_fake_nvml(tmp_path, monkeypatch, GPUS, visible=visible)
    detected = hardware.detect_hardware()
    assert ([gpu.index for gpu in detected.gpus], detected.describe_machine()["gpu"]) == (order, name)
    assert detected.name.endswith(f"cpu {name}".strip().lower().replace(" ", "-"))


@pytest.mark.parametrize(
    ("visible", "uuid", "name"),
    [
        ("MIG-333", "MIG-333", "NVIDIA A100 MIG 1g.5gb"),
        ("1", "MIG-222", "NVIDIA A100 MIG 3g.20gb"),
        (None, "MIG-111", "NVIDIA A30 MIG 1g.6gb"),
    ],
)
def test_mig_instance_name_includes_its_parent_gpu_and_profile(tmp_path, monkeypatch, visible, uuid, name):
    install_fake_nvml(tmp_path, monkeypatch, MIG_GPUS, visible)
    assert [(gpu.uuid, gpu.name, gpu.is_busy) for gpu in hardware.detect_hardware().gpus] == [(uuid, name, False)]


@pytest.mark.parametrize(
    ("device", "majors", "release", "expected_reason"),
    [
        (CudaDevice(580, 9.0), [13, 12], "0.4.24", ""),
        (CudaDevice(550, 9.0), [12], "0.12.2", ""),
        (CudaDevice(580, 7.0), [12], "0.10.0", ""),
        (CudaDevice(580, 11.0), [13], "0.10.0", ""),
        (CudaDevice(570, 12.0), [12], "0.6.0", ""),
        (CudaDevice(570, 10.0), [12], "0.5.3", "needs CUDA 12.8"),
        (CudaDevice(535, 3.7), [], "0.5.0", "compute capability 3.7"),
        (CudaDevice(470, 8.0), [], "0.5.0", "update it to 525"),
    ],
)
def test_cuda_support_depends_on_driver_and_compute_capability(device, majors, release, expected_reason):
    reason = device.find_incompatibility(CATALOGUE.find_release(release))
    assert (device.cuda_majors, expected_reason in reason, bool(reason)) == (majors, True, bool(expected_reason))


def test_environment_cuda_libraries_precede_inherited_library_path(monkeypatch):
    installation = Installation(Path("python"), "3.12", {}, cuda_libraries=(Path("/env/nvidia/cudnn/lib"),))
    monkeypatch.setenv("LD_LIBRARY_PATH", "/module/cuda/lib64")
    assert installation.library_path_variables == {"LD_LIBRARY_PATH": "/env/nvidia/cudnn/lib:/module/cuda/lib64"}


V1_MEMBERSHIP = "5:cpu,cpuacct:/slurm/job\n4:memory:/slurm/job\n1:name=systemd:/\n0::/"
V1_QUOTA = {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "100000 100000", "memory.max": "1000"}, [1], [1000]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max", "a/memory.max": "1000"}, [], [1000]),
        (V1_MEMBERSHIP, {**V1_QUOTA, "memory/slurm/job/memory.limit_in_bytes": "1000"}, [0.5], [1000]),
        (V1_MEMBERSHIP, {**V1_QUOTA, "cpu/cpu.cfs_quota_us": "-1"}, [], []),
    ],
)
def test_limits_are_read_from_either_version_of_cgroups(tmp_path, monkeypatch, membership, files, cores, memory):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "MOUNT_POINT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(hardware, "get_allowed_cores", lambda: set(range(64)))
    assert (cgroups.read_cpu_quotas(), cgroups.read_memory_limits()) == (cores, memory)
    assert hardware.detect_hardware().core_count == (1 if cores else 64)


def test_unavailable_cpu_affinity_raises_user_error(monkeypatch):
    with pytest.raises(UserError, match="Choose from"):
        hardware.set_cpu_affinity([1000])
    monkeypatch.delattr(os, "sched_setaffinity")
    with pytest.raises(UserError, match="Leave out --cpu-affinity"):
        hardware.set_cpu_affinity([0])


def test_gpu_is_timed_after_its_clocks_ramp_up(monkeypatch):
    """The fake clocks ramp up after 120 ms of work, and any sleep would let them drop."""
    now = [0.0]

    def advance_clock():
        now[0] += 0.002 if now[0] < 0.12 else 0.001

    monkeypatch.setattr(timing.backend, "get_device", lambda: "gpu")
    monkeypatch.setattr(time, "sleep", pytest.fail)
    assert timing.time_call(advance_clock, clock=lambda: now[0]) == pytest.approx(0.001)
