"""The name that this machine's results are stored under."""

from functools import cache

from asv_jax.system import hardware


@cache
def detect_machine_name() -> str:
    """The name includes the core count, so call this only after `--cpu-affinity` is applied."""
    return hardware.detect_hardware().name
