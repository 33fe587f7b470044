"""Reverts the libraries that differ between two builds, and finds the library release that causes the change."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from packaging.version import Version

from asv_jax.builds import libraries
from asv_jax.builds.base import BuildUnavailableError, EnvironmentOverrides
from asv_jax.commands.explain.change_location import ChangeInterval, Locator
from asv_jax.commands.explain.context import ExplainContext, Side
from asv_jax.commands.explain.experiments import Experiment
from asv_jax.errors import log_message

RunExperiment = Callable[[str, EnvironmentOverrides], Experiment]  # applies overrides to the bad side


@dataclass(frozen=True)
class PackageAttribution:
    library: str
    good: str  # its last version without the change
    bad: str
    jax_label: str  # the JAX version that was held constant
    interval: ChangeInterval | None = None  # None if its releases could not be searched


@dataclass(frozen=True)
class PackageAnalysis:
    changed_packages: dict[str, tuple[str, str]] = field(default_factory=dict)  # from the good side to the bad
    experiments: list[Experiment] = field(default_factory=list)
    attribution: PackageAttribution | None = None
    is_libraries: bool = False  # whether libraries cause the change, singly or together


def _pin_versions(versions: dict[str, str]) -> EnvironmentOverrides:
    return EnvironmentOverrides(requirements=tuple(f"{name}=={version}" for name, version in versions.items()))


def _bisect_library(
    context: ExplainContext, side: Side, library: str, versions: tuple[str, str], locate: Locator
) -> PackageAttribution | None:
    """Bisect the releases of `library` between `versions` (good, bad), with the JAX of `side`."""
    good, bad = map(Version, versions)
    try:
        intermediate_versions = [
            version for version in libraries.list_library_versions(library) if min(good, bad) < version < max(good, bad)
        ]
    except BuildUnavailableError:
        intermediate_versions = []
    timeline = libraries.create_library_timeline(
        side.build.spec, library, [good, *sorted(intermediate_versions, reverse=bad < good), bad]
    )
    log_message(f"Searching {len(timeline)} releases of {library}, with JAX {side.label}")
    location = locate(context.create_plan(side, timeline))
    if location.share != "all" or not location.intervals:
        return None
    interval = location.intervals[0] if len(location.intervals) == 1 else location.overall
    assert interval
    last_good, first_bad = (label.rpartition(" ")[2] for label in (interval.before, interval.after))
    return PackageAttribution(library, last_good, first_bad, side.label, interval)


def _attribute_to_library(
    context: ExplainContext,
    sides: list[Side],
    changed_packages: dict[str, tuple[str, str]],
    experiments: dict[str, Experiment],
    locate: Locator,
) -> PackageAttribution | None:
    good, bad = sides
    # Pinning an old version can downgrade other packages, and then one of those may be the cause.
    restoring = sorted(
        (name for name in experiments if experiments[name].result == "restores"),
        key=lambda name: len(experiments[name].extra_packages),
    )
    for name in restoring[:1]:
        versions = changed_packages[name]
        return _bisect_library(context, bad, name, versions, locate) or PackageAttribution(name, *versions, bad.label)
    # Where the old version does not run with the bad JAX, the new one may run with the good.
    untested = (name for name in experiments if experiments[name].result in ("fails", "not possible"))
    attributions = (_bisect_library(context, good, name, changed_packages[name], locate) for name in untested)
    return next(filter(None, attributions), None)


def analyse_packages(
    context: ExplainContext, sides: list[Side], run_experiment: RunExperiment, locate: Locator
) -> PackageAnalysis:
    """Revert all changed libraries together first, since that one experiment usually rules them all out."""
    good, bad = map(context.get_packages, sides)
    changed_names = sorted(name for name in good.keys() | bad.keys() if good.get(name) != bad.get(name))
    changed_packages = {name: (good.get(name, ""), bad.get(name, "")) for name in changed_names}
    good_versions = {
        name: good[name] for name in changed_names if libraries.is_library(name) and all(changed_packages[name])
    }
    experiments, attribution, is_libraries = [], None, False
    if good_versions:
        combined_name = " and ".join(f"{name} {version}" for name, version in good_versions.items())
        combined = run_experiment(combined_name, _pin_versions(good_versions))
        experiments, is_libraries = [combined], combined.result == "restores"
        if combined.result != "no effect":
            individual = dict.fromkeys(good_versions, combined)
            if len(good_versions) > 1:
                individual = {
                    name: run_experiment(f"{name} {old}", _pin_versions({name: old}))
                    for name, old in good_versions.items()
                }
                experiments = [replace(combined, name="all of the following"), *individual.values()]
            attribution = _attribute_to_library(context, sides, changed_packages, individual, locate)
    if not attribution and not is_libraries and not any(side.build.spec.overlay for side in sides):
        name = f"jaxlib {good['jaxlib']}"
        if "jaxlib" in changed_packages:
            experiments.append(run_experiment(name, _pin_versions({"jaxlib": good["jaxlib"]})))
        else:
            experiments.append(Experiment(name, "unchanged"))
    return PackageAnalysis(changed_packages, experiments, attribution, is_libraries or bool(attribution))
