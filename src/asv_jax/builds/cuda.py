"""Which CUDA builds of JAX and CuPy a GPU and its driver support. The package index determines which ones exist."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from asv_jax.builds.spec import BuildSpec
from asv_jax.system.gpus import Gpu

CUPY_VERSION = "14.3.0"
MIN_DRIVER_BY_CUDA_MAJOR = {13: 580, 12: 525}
# The compute capabilities that each major version of CUDA compiles for. 11.x came in with CUDA 13.
MIN_CAPABILITY_BY_CUDA_MAJOR = {13: 7.5, 12: 5.0}
CUDA_13_ONLY_CAPABILITY = 11
# GPUs from compute capability 10 on need CUDA 12.8. JAX's changelog gives the first release built with it.
BLACKWELL_CAPABILITY = 10.0
FIRST_BLACKWELL_RELEASE = Version("0.6.0")
_TOOLKIT_LIBRARY = re.compile(r"lib(cudart|cublas|cudnn|cufft|cusolver|cusparse|nccl|nvJitLink|nvrtc)\.so")


@dataclass(frozen=True)
class CudaDevice:
    driver: int  # its major version
    capability: float = 0.0  # 0 where it is not known

    @classmethod
    def from_gpu(cls, gpu: Gpu | None) -> "CudaDevice | None":
        return cls(int(gpu.driver.partition(".")[0]), gpu.capability) if gpu and gpu.driver else None

    @classmethod
    def from_cuda_major(cls, major: int | None) -> "CudaDevice | None":
        """Return a device of unknown compute capability whose driver supports CUDA `major` at most."""
        return cls(MIN_DRIVER_BY_CUDA_MAJOR[major]) if major else None

    def _supports_cuda_major(self, major: int) -> bool:
        is_too_old = 0 < self.capability < MIN_CAPABILITY_BY_CUDA_MAJOR[major]
        is_too_new = major == 12 and int(self.capability) == CUDA_13_ONLY_CAPABILITY
        return self.driver >= MIN_DRIVER_BY_CUDA_MAJOR[major] and not is_too_old and not is_too_new

    @property
    def cuda_majors(self) -> list[int]:
        """The supported major versions of CUDA, newest first."""
        return list(filter(self._supports_cuda_major, MIN_DRIVER_BY_CUDA_MAJOR))

    def find_incompatibility(self, release: BuildSpec) -> str:
        """Return why no build of `release` can use this GPU, or "" if no reason is known without the package index."""
        if self.driver < MIN_DRIVER_BY_CUDA_MAJOR[12]:
            return f"the NVIDIA driver is too old for CUDA 12: update it to {MIN_DRIVER_BY_CUDA_MAJOR[12]} or newer"
        if not self.cuda_majors:
            return f"no CUDA version that this NVIDIA driver runs supports compute capability {self.capability}"
        if self.capability >= BLACKWELL_CAPABILITY and release.sort_key < FIRST_BLACKWELL_RELEASE:
            return f"this GPU needs CUDA 12.8, which JAX is built with from {FIRST_BLACKWELL_RELEASE} on"
        return ""


def find_libraries_on_path() -> list[str]:
    """Return the versioned file names of the CUDA libraries on LD_LIBRARY_PATH."""
    directories = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    files = (file for directory in directories for file in Path(directory).glob("lib*.so.*"))
    return sorted({file.resolve().name for file in files if _TOOLKIT_LIBRARY.match(file.name)})


def get_plugin_packages(major: int) -> list[str]:
    return [f"jax-cuda{major}-plugin", f"jax-cuda{major}-pjrt"]


def get_cupy_requirements(major: int | None, numpy: str) -> list[str]:
    """CuPy compiles kernels only with its `ctk` extra, and every CuPy that has one needs NumPy 2."""
    return [f"cupy-cuda{major}x[ctk]=={CUPY_VERSION}"] if major and Version(numpy).major >= 2 else []
