"""Detects this machine's hardware, and derives the machine name from it."""

import math
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from asv_jax.errors import UserError
from asv_jax.system import cgroups
from asv_jax.system.gpus import Gpu, detect_nvidia_gpus


@dataclass(frozen=True)
class Hardware:
    cpu: str
    core_count: int
    gpus: tuple[Gpu, ...]  # the GPUs that this process may use; measurements run on the first

    @property
    def gpu(self) -> Gpu | None:
        return self.gpus[0] if self.gpus else None

    @property
    def accelerators(self) -> str:
        """The GPU model, with the count if there are several, since some cases use all of them."""
        name = self.gpu.name if self.gpu else ""
        return f"{len(self.gpus)}x {name}" if len(self.gpus) > 1 else name

    @property
    def name(self) -> str:
        text = f"{self.cpu} {self.core_count}cpu {self.accelerators}".lower()
        text = re.sub(r"\((r|tm)\)|\b(cpu|processor|\d+-core)\b|@ *[\d.]+ghz", "", text)
        return re.sub(r"[^a-z0-9]+", "-", text).strip("-")

    def describe_machine(self, name: str | None = None) -> dict[str, str]:
        """Return the contents of asv's machine.json. The kernel version is omitted: it would split graphs."""
        if name is not None and not re.fullmatch(r"\w[\w.+ -]{0,99}", name):
            raise UserError(
                f"The machine name {name!r} cannot name a directory. Use letters, digits, '.', '-' and '_'."
            )
        return {
            "machine": name or self.name,
            "os": platform.system(),
            "arch": platform.machine(),
            "cpu": self.cpu,
            "num_cpu": str(self.core_count),
            "ram": f"{_get_installed_memory() / 2**30:.0f}GB",
            "gpu": self.accelerators,
        }


def _read_cpu_model() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", first_core, re.MULTILINE))
    # Cloud machines give one brand, such as "AMD EPYC", to several generations: the numbers tell them apart.
    model_numbers = [fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    return f"{fields.get('model name', platform.machine())} ({'/'.join(model_numbers)})"


def get_allowed_cores() -> set[int]:
    """Return the cores in this process's affinity mask."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def count_usable_cores() -> int:
    """Return the number of allowed cores, reduced to any cgroup CPU quota."""
    return math.ceil(min([len(get_allowed_cores()), *cgroups.read_cpu_quotas()]))


def set_cpu_affinity(cores: list[int]) -> None:
    """Apply asv's --cpu-affinity. Workers inherit it, and it changes the core count in the machine name."""
    if not hasattr(os, "sched_setaffinity"):
        raise UserError(f"{platform.system()} cannot set the CPU affinity of a process. Leave out --cpu-affinity.")
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        allowed = ",".join(map(str, sorted(get_allowed_cores())))
        raise UserError(f"--cpu-affinity names no core that this process may use. Choose from {allowed}.") from None


def detect_hardware() -> Hardware:
    return Hardware(_read_cpu_model(), count_usable_cores(), detect_nvidia_gpus())


def _get_installed_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@cache
def get_usable_memory() -> float:
    """Return 80% of the installed memory or of the cgroup limit, whichever is lower, in bytes."""
    return 0.8 * min([_get_installed_memory(), *cgroups.read_memory_limits()])
