"""Discovers the suite's benchmarks module by module, so that one import error does not affect other modules."""

import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asv_jax.builds.base import BuildUnavailableError, Environment
from asv_jax.builds.build import Build
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.sampling.sampler import Sampler
from asv_jax.storage.migrations import format_1
from asv_jax.suites.series import Suite
from asv_jax.system.redaction import redact_and_truncate, redact_text


def _list_modules(directory: Path, prefix: str = "") -> Iterator[str]:
    for module in pkgutil.iter_modules([str(directory)], prefix):
        yield module.name
        if module.ispkg:
            yield from _list_modules(directory / module.name.rpartition(".")[2], f"{module.name}.")


def discover_suite(
    sampler: Sampler, environment: Environment, releases: list[BuildSpec], known_suite: Suite, *, check: bool = False
) -> tuple[Suite, dict[str, str]]:
    """Return the suite, and the error of each module that none of `releases` can import.

    Such a module keeps its benchmarks from `known_suite`, which then fail individually.
    """
    if not (sampler.suite_directory / "__init__.py").is_file():
        raise UserError(
            f'{sampler.suite_directory} has no __init__.py. Add one, or correct "benchmark_dir" in asv.conf.json.'
        )
    errors = dict.fromkeys(["", *_list_modules(sampler.suite_directory)], "")
    benchmarks: list[dict[str, Any]] = []
    unavailable = []
    for release in releases:
        try:
            build = Build.from_spec(environment, release)
            for module in list(errors):
                request = {
                    "task": "discover",
                    "module": sampler.get_module_name(module),
                    "suite": str(sampler.suite_directory),
                    "check": check,
                }
                reply = sampler.worker_pool.send_request(build, request, sampler.settings.timeout_seconds)
                errors[module] = (
                    redact_text(f"{reply.error}\n{reply.output}".strip()) if check else redact_and_truncate(reply.error)
                )
                if not reply.error:
                    benchmarks += reply.value
                    del errors[module]
        except BuildUnavailableError as error:
            unavailable.append(error)
            continue
        if not errors:
            break
    if len(unavailable) == len(releases):
        raise unavailable[0]
    for benchmark in benchmarks:
        format_1.add_original_version(benchmark, sampler.suite_directory)
    benchmarks += [b for b in known_suite.benchmarks.values() if b.get("asv_jax", {}).get("module") in errors]
    return Suite(benchmarks), errors
