"""`asv-jax doctor`: the hardware, the load, the smallest change that it can detect, and a GPU's self-test."""

import os
from math import log
from pathlib import Path

from asv_jax.analysis import comparisons
from asv_jax.builds import cuda
from asv_jax.builds.base import Environment
from asv_jax.builds.build import Build
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.existing import ExistingEnvironment, parse_interpreter
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.commands import self_test
from asv_jax.errors import UserError
from asv_jax.reporting.render import render_template
from asv_jax.sampling.build_comparison import compare_builds
from asv_jax.sampling.discovery import discover_suite
from asv_jax.sampling.sampler import Sampler, open_sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.sampling.suite_plan import find_device
from asv_jax.stats import significance
from asv_jax.suites.series import Suite

PROBES_DIRECTORY = Path(__file__).parents[1] / "worker" / "probes"
ROUND_COUNT = 17


def find_min_detectable_ratio(pairs: list[tuple[float, float]]) -> float | None:
    """Return the smallest slowdown that is significant when added to either side of the unchanged `pairs`."""

    def is_detected(factor: float) -> bool:
        shifted = ([(a, b + log(factor)) for a, b in pairs], [(b, a + log(factor)) for a, b in pairs])
        return all(
            significance.is_shift_significant(side, comparisons.MAX_FAMILY_SIZE, comparisons.INSTALLATION_BIAS)
            for side in shifted
        )

    return next(filter(is_detected, (percent / 100 for percent in range(102, 401))), None)


def _parse_existing_environment(spec: str, catalogue: Catalogue) -> ExistingEnvironment:
    if python := parse_interpreter(spec):
        return ExistingEnvironment.from_interpreter(python, catalogue)
    raise UserError(f"-E {spec} is not an installed JAX. Write -E existing or -E existing:/path/to/python.")


def _measure_detectable_ratios(sampler: Sampler, build: Build) -> dict[str, float | str | None]:
    """Return each probe's smallest detectable ratio, or its failure reason."""
    suite, _ = discover_suite(sampler, build.environment, [build.spec.release], Suite([]))
    duplicate = Build(build.environment, build.spec.create_variant(f"{build.label} again"))
    ratios: dict[str, float | str | None] = {}
    for series in suite.select_series(["time_run"]):
        if not sampler.get_skip_reason(series, build):
            analysis = compare_builds(sampler, [build, duplicate], series, comparisons.MAX_FAMILY_SIZE, ROUND_COUNT)
            name = f"{series.params['kernel']} on the {series.device.upper()}"
            ratios[name] = analysis.get_result(build.label).reason or find_min_detectable_ratio(
                analysis.get_paired_values(build.label, duplicate.label)
            )
    return ratios


def print_diagnostics(name: str | None, python: str, existing: str | None) -> int:
    """Print each section as soon as it is ready, and return the exit status."""
    load, catalogue = os.getloadavg()[0], Catalogue.load_default()
    if name and existing:
        raise UserError("-E existing has the release that is installed. Leave out the release, or -E.")
    installed = _parse_existing_environment(existing, catalogue) if existing else None
    release = installed.installed_releases[0] if installed else catalogue.find_release(name or "latest")
    with open_sampler(PROBES_DIRECTORY, SamplingSettings()) as sampler:
        environment: Environment = installed or PinnedEnvironment("doctor", python).with_gpu(sampler.hardware.gpu)
        find_device(sampler, environment, [release])
        build, cuda_device = Build(environment, release), cuda.CudaDevice.from_gpu(sampler.hardware.gpu)
        incompatible = [spec for spec in catalogue.releases if cuda_device and cuda_device.find_incompatibility(spec)]
        checks = self_test.run_checks(sampler, build) if sampler.hardware.gpu else []
        gpu_variables = {"cuda_device": cuda_device, "incompatible_releases": incompatible, "checks": checks}
        text = render_template("doctor.txt", release=release, hardware=sampler.hardware, load=load, **gpu_variables)
        print(text, end="\n\n", flush=True)
        probes = _measure_detectable_ratios(sampler, build)
        print(render_template("sensitivity.txt", release=release, probes=probes, rounds=ROUND_COUNT))
    return int(not all(check.has_passed for check in checks))
