"""The checks of `asv-jax doctor` that need a real accelerator."""

from dataclasses import dataclass

from asv_jax.analysis.comparisons import DEFAULT_FACTOR
from asv_jax.builds.build import Build
from asv_jax.commands.explain.experiments import load_workarounds
from asv_jax.sampling.sampler import Sampler
from asv_jax.system.redaction import redact_and_truncate

MEMORY_TOLERANCE = 0.01  # XLA may add a few bytes of its own to a call


@dataclass(frozen=True)
class Check:
    name: str
    message: str
    has_passed: bool = True


def _check_fork(sampler: Sampler) -> Check:
    would_fork = sampler.settings.fork
    if would_fork and not sampler.worker_pool.fork:
        return Check("Fork", "the device does not start after a fork. Runs fall back by themselves, and take longer")
    return Check("Fork", "the device starts in a fork made after importing JAX" if would_fork else "not used here")


def _check_memory(sampler: Sampler, build: Build) -> Check:
    variables = sampler.devices.get_variables("gpu", exact_allocator=True)
    reply = sampler.devices.run_check(build, "known_allocations", variables)
    if reply.error:
        message = f"it cannot be read, so peakmem will be skipped: {redact_and_truncate(reply.error)}"
        return Check("Memory", message, has_passed=False)
    if "skipped" in reply.value:
        message = f"peakmem will be skipped: {reply.value['skipped']}"
        return Check("Memory", message, has_passed=not sampler.devices.can_count_memory)
    pairs = reply.value["pairs"]
    summary = ", ".join(f"{expected / 1e6:.1f} MB reads {measured / 1e6:.1f} MB" for expected, measured in pairs)
    if all(abs(measured - expected) <= MEMORY_TOLERANCE * expected for expected, measured in pairs):
        return Check("Memory", summary)
    return Check("Memory", f"{summary}. Do not trust peakmem on this device", has_passed=False)


def _check_clock(sampler: Sampler, build: Build) -> Check:
    reply = sampler.devices.run_check(build, "clock_steadiness", sampler.devices.get_variables("gpu"))
    if reply.error:
        return Check("Clock", redact_and_truncate(reply.error), has_passed=False)
    ratio = reply.value["fresh"] / reply.value["busy"]
    message = f"a product in a fresh process takes {ratio:.2f}x its time on a card that was kept busy"
    if 1 / DEFAULT_FACTOR < ratio < DEFAULT_FACTOR:
        return Check("Clock", message)
    return Check("Clock", f"{message}. Lock the card's clocks, or expect wider intervals", has_passed=False)


def _is_workaround_rejected(sampler: Sampler, build: Build, setting: str) -> bool:
    is_flag = setting.startswith("--")
    variables = sampler.devices.get_variables("gpu") | ({"XLA_FLAGS": setting} if is_flag else {})
    variable_name = "" if is_flag else setting.partition("=")[0]
    return bool(sampler.devices.run_check(build, "start_device", variables, setting=variable_name).error)


def _check_flags(sampler: Sampler, build: Build) -> Check:
    """Fail only if every workaround is rejected, since no release supports them all."""
    settings = load_workarounds("gpu")
    rejected = [setting for setting in settings if _is_workaround_rejected(sampler, build, setting)]
    message = f"{len(settings) - len(rejected)} of the {len(settings)} that explain tries work on this release"
    return Check("Flags", message + (f". Not {', '.join(rejected)}" if rejected else ""), len(rejected) < len(settings))


def run_checks(sampler: Sampler, build: Build) -> list[Check]:
    if reason := sampler.devices.get_unavailable_reason(build):
        return [Check("Start", reason, has_passed=False)]
    return [
        _check_fork(sampler),
        _check_memory(sampler, build),
        _check_clock(sampler, build),
        _check_flags(sampler, build),
    ]
