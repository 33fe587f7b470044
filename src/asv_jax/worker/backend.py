"""Queries JAX's backend without initialising it, which would freeze settings that a benchmark may still change."""

import sys

_BRIDGE_MODULE = "jax._src.xla_bridge"


def is_started() -> bool:
    return bool(getattr(sys.modules.get(_BRIDGE_MODULE), "_backends", None))


def get_platform() -> str:
    """Return the name used in JAX_PLATFORMS, which distinguishes CUDA from ROCm, or "" if JAX has not been used."""
    if not is_started():
        return ""
    bridge = sys.modules[_BRIDGE_MODULE]
    return str(next(name for name, client in bridge.backends().items() if client is bridge.get_backend()))


def get_device() -> str:
    """Return the value of a case's `device` parameter, in which any accelerator is "gpu"."""
    return "gpu" if get_platform() not in ("", "cpu") else get_platform()


def require_device(expected: str) -> None:
    if get_device() not in ("", expected):
        raise RuntimeError(f"this {expected} case would run on the {get_platform()}")
