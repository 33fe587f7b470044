"""A tracker's configuration, and the planning of a run of its suite."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.builds import index, spec_parser
from asv_jax.builds.base import BuildUnavailableError, Environment
from asv_jax.builds.build import Build
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.existing import ExistingEnvironment
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.sampling.discovery import discover_suite
from asv_jax.sampling.run import Run, RunPlan
from asv_jax.sampling.sampler import Sampler, open_sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.storage.records import ResultSet
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series, Suite
from asv_jax.system.gpus import Gpu


@dataclass(frozen=True)
class Tracker:
    """The settings from asv.conf.json and the command line."""

    directory: Path
    suite_directory: Path
    results_directory: Path
    releases: str  # the default, where the command names none
    settings: SamplingSettings
    thresholds: Thresholds
    get_environments: Callable[[Gpu | None], list[Environment]]
    export_results: Callable[[ResultStore, Iterable[ResultSet]], object]  # writes asv's own result files
    machine: str | None = None

    def select_builds(self, spec: str | None, query_index: bool) -> list[BuildSpec]:
        """Return the builds that `spec` selects: names, a range, or asv's keywords NEW and EXISTING."""
        keyword, store = (spec or "").strip().upper(), ResultStore(self.results_directory)

        def select_releases(catalogue: Catalogue) -> list[BuildSpec]:
            if keyword == "NEW":
                return catalogue.select_unrecorded(
                    release
                    for result_set in store.result_sets.values()
                    for release in result_set.list_finished_releases()
                )
            if keyword == "EXISTING":
                return sorted(store.list_releases().intersection(catalogue.releases))
            return spec_parser.parse_timeline(spec_parser.split_names(spec or self.releases), catalogue)

        return index.select_from_catalogue(
            select_releases,
            store.list_uncatalogued_releases(),
            query_index=query_index,
            require_refresh=keyword == "NEW",
        )

    @contextmanager
    def open_session(self, *, persist: bool = True) -> Iterator[tuple[Sampler, ResultStore]]:
        """Read the store under the machine lock. On exit, even after an error, update asv's result files."""
        with open_sampler(self.suite_directory, self.settings) as sampler:
            store = ResultStore(self.results_directory, persist=persist)
            before = store.suite
            try:
                yield sampler, store
            finally:
                sampler.worker_pool.close()
                _revert_failing_edits(store, before)
                if persist:
                    store.end_runs()
                    self.export_results(store, store.modified_result_sets)

    def plan_run(
        self,
        sampler: Sampler,
        store: ResultStore,
        environment: Environment,
        releases: list[BuildSpec],
        patterns: list[str] | None,
    ) -> RunPlan | None:
        """Discover the suite and select from it. None if there is nothing to measure."""
        timeline, releases = releases, _filter_supported(environment, releases)
        if not releases:
            return None
        find_device(sampler, environment, releases)
        suite, import_errors = discover_suite(sampler, environment, releases, store.suite)
        for module, reason in import_errors.items():
            log_message(f"{sampler.get_module_name(module)} cannot be imported: {reason}")
        if not suite.series:
            raise UserError(f"There are no benchmarks to run in {sampler.suite_directory}. `asv check` shows why.")
        names = [] if patterns == ["just-discover"] else [one.name for one in suite.select_series(patterns)]
        _replace_suite(store, suite)
        series = [store.suite.series[name] for name in names]
        sampler.settings = sampler.settings.adapt_to_selection(patterns, series)
        tools = sorted(
            {
                one.case_metadata["tools"]
                for one in series
                if one.case_metadata.get("tools") and sampler.settings.is_selected(one)
            }
        )
        environment = environment.with_tool_sets(tuple(tools))
        if not series:
            return None
        run = Run(sampler, store, environment, self.machine, self.thresholds, timeline)
        if import_errors or run.result_set.import_errors:
            run.writer.add_import_errors(import_errors)
        run.has_errors = bool(import_errors)
        return RunPlan(run, releases, series)


def find_device(sampler: Sampler, environment: Environment, releases: list[BuildSpec]) -> None:
    """Detect an accelerator that only an installed JAX knows of. This can change the machine's name."""
    for build in (Build.from_spec(environment, release) for release in releases):
        if build.environment.installed_releases and build.is_supported:
            with suppress(BuildUnavailableError):  # which measuring it will report
                sampler.devices.detect_accelerator(build)


def _filter_supported(environment: Environment, releases: list[BuildSpec]) -> list[BuildSpec]:
    builds = {release: Build.from_spec(environment, release) for release in releases}
    for release, build in builds.items():
        if not build.is_supported:
            if isinstance(environment, ExistingEnvironment):
                installation = " and ".join(one.packages["jax"] for one in environment.installations.values())
                raise UserError(
                    f"-E existing has JAX {installation}, not {release.label}. Leave out the release, or -E."
                )
            pythons, python = ", ".join(release.pythons), build.environment.python
            log_message(f"Skipping {release.name}: it runs on Python {pythons}, not {python}.")
    return [release for release, build in builds.items() if build.is_supported]


def _replace_suite(store: ResultStore, suite: Suite) -> None:
    before = store.suite
    archived = {benchmark["name"] for benchmark in store.descriptions.replace_suite(suite, store.has_values)}
    for workload in dict.fromkeys(one.workload for one in before.series.values() if one.benchmark["name"] in archived):
        log_message(
            f"{workload} was edited, renamed or removed, so its results are archived until that is undone. "
            f"`asv-jax report -b {workload}@` shows them."
        )


def _revert_failing_edits(store: ResultStore, before: Suite) -> None:
    """Restore a workload whose edit fails on every release, so that a mistake does not hide its earlier results."""

    def has_only_failures(series: Series) -> bool:
        observations = [
            o for result_set in store.result_sets.values() for o in result_set.get_records(series).observations
        ]
        return bool(observations) and all(o.error and o.error.is_failure for o in observations)

    def group_by_workload(suite: Suite) -> dict[str, list[Series]]:
        groups: dict[str, list[Series]] = {}
        for one in suite.series.values():
            groups.setdefault(one.workload, []).append(one)
        return groups

    if store.suite is before:
        return
    old = group_by_workload(before)
    restored: dict[str, dict[str, Any]] = {}
    for workload, series in group_by_workload(store.suite).items():
        known = {(one.benchmark["name"], version) for one in old.get(workload, []) for version in one.versions}
        edited = [one for one in series if known.isdisjoint((one.benchmark["name"], v) for v in one.versions)]
        has_history = any(map(store.has_values, old.get(workload, [])))
        if has_history and any(map(has_only_failures, edited)) and not any(map(store.has_values, edited)):
            log_message(
                f"{workload} has failed on every release since it was edited, so reports show its earlier results."
            )
            restored |= {one.benchmark["name"]: one.benchmark for one in old[workload]}
    if restored:
        store.descriptions.replace_suite(Suite((store.suite.benchmarks | restored).values()), store.has_values)
