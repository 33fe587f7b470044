"""`asv check` and `asv setup`."""

from typing import Any

from asv_jax.builds.base import Environment
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.plugin import config
from asv_jax.sampling.discovery import discover_suite
from asv_jax.sampling.suite_plan import Tracker
from asv_jax.suites.series import Suite
from asv_jax.system import hardware


def _get_default_releases(tracker: Tracker, environment: Environment) -> list[BuildSpec]:
    if environment.installed_releases:
        return environment.installed_releases
    releases = list(filter(environment.supports_release, Catalogue.load_default().select_releases(tracker.releases)))
    if not releases:
        raise UserError(
            f'None of the "releases" in asv.conf.json runs on Python {environment.python}. List one that does.'
        )
    return releases


def check_suite(conf: Any, args: Any) -> None:
    tracker = config.create_tracker(conf, args)
    with tracker.open_session(persist=False) as (sampler, _):
        environment = tracker.get_environments(sampler.hardware.gpu)[0]
        releases = _get_default_releases(tracker, environment)
        _, errors = discover_suite(sampler, environment, releases[-1:], Suite([]), check=True)
    if errors:
        raise UserError("\n".join(f"{sampler.get_module_name(module)}: {reason}" for module, reason in errors.items()))
    print("No problems found.")


def set_up_environments(conf: Any, args: Any) -> None:
    tracker = config.create_tracker(conf, args)
    for environment in tracker.get_environments(hardware.detect_hardware().gpu):
        for release in _get_default_releases(tracker, environment):
            with environment.lease_installation(release):
                print(f"{release.name} is ready in {environment.name}.")
