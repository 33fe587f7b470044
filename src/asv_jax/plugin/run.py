"""`asv run` and `asv continuous`."""

import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from asv.commands.run import Run as AsvRun

from asv_jax.analysis.history import AnalysisResult
from asv_jax.builds import index, side_by_side, spec_parser
from asv_jax.builds.base import Environment
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.plugin import compare, config, profile
from asv_jax.plugin.local_machine import detect_machine_name
from asv_jax.plugin.repo import ReleaseRepo
from asv_jax.reporting import formatting
from asv_jax.sampling.run import COMPLETED_STATES, RunPlan
from asv_jax.sampling.sampler import Sampler
from asv_jax.sampling.suite_plan import Tracker, find_device
from asv_jax.storage.store import ResultStore
from asv_jax.system import hardware

MATRIX_RELEASE_COUNT = 3  # newest releases on which matrix environments are also compared. Each doubles in cost

Job = tuple[Environment, list[BuildSpec]]


def _expand_hashfile(spec: str | None) -> str | None:
    if not spec or not spec.strip().upper().startswith("HASHFILE:"):
        return spec
    name = spec.strip().partition(":")[2]
    return sys.stdin.read() if name == "-" else Path(name).read_text(encoding="utf-8-sig")


def _subsample_releases(releases: list[BuildSpec], args: Any) -> list[BuildSpec]:
    if args.date_period and releases and not releases[0].is_variant:
        kept = ReleaseRepo("jax", "").filter_date_period([release.hash for release in releases], args.date_period)
        releases = [release for release in releases if release.hash in kept]
    if args.steps and args.steps < len(releases):  # unlike asv's own choice, this keeps both ends
        last = len(releases) - 1
        releases = sorted(releases[last - round(step * last / max(args.steps - 1, 1))] for step in range(args.steps))
    return releases


def _select_releases(environment: Environment, tracker: Tracker, args: Any) -> list[BuildSpec]:
    if environment.installed_releases:
        spec = args.range or args.set_commit_hash
        return tracker.select_builds(spec, query_index=False) if spec else environment.installed_releases
    if args.set_commit_hash:
        raise UserError("A result is always filed under the release that was measured. Leave out --set-commit-hash.")
    return _subsample_releases(tracker.select_builds(args.range, query_index=not args.no_pull), args)


def _create_interpreter_timeline(environments: list[Environment]) -> list[BuildSpec]:
    """Return existing environments that do not form one history as the builds of one timeline, or else []."""
    existing = [environment for environment in environments if environment.installed_releases]
    return side_by_side.create_interpreter_timeline(existing) if len(existing) > 1 else []


def _get_matrix_environments(environments: list[Environment]) -> list[Environment]:
    return [environment for environment in environments if not environment.installed_releases]


def _create_jobs(environments: list[Environment], releases_by_environment: list[list[BuildSpec]]) -> list[Job]:
    """Return a job for each environment, and then the jobs that compare environments with each other."""
    jobs = list(zip(environments, releases_by_environment, strict=True))
    matrix = _get_matrix_environments(environments)
    if interpreters := _create_interpreter_timeline(environments):
        jobs[len(matrix) :] = [(environments[len(matrix)], interpreters)]
    releases = [release for release in releases_by_environment[0] if not release.is_variant][-MATRIX_RELEASE_COUNT:]
    timelines = (side_by_side.create_matrix_timeline(matrix, release) for release in releases)
    return [*jobs, *((environments[0], timeline) for timeline in timelines if len(timeline) > 1)]


def _measure_job(tracker: Tracker, sampler: Sampler, store: ResultStore, job: Job, args: Any) -> RunPlan | None:
    environment, releases = job
    is_variant_run = any(release.is_variant for release in releases)
    if args.skip_existing_commits and not is_variant_run:
        find_device(sampler, environment, releases)
        machine = sampler.hardware.describe_machine(args.machine)["machine"]
        result_set = store.result_sets.get((machine, environment.name))
        releases = [release for release in releases if not result_set or release.label not in result_set.releases]
    if not releases:
        print("There are no releases left to measure.")
        return None
    if not environment.is_recordable and not is_variant_run:
        log_message("This JAX is a development build or outside the history, so its results are shown and not saved.")
        store = ResultStore(store.directory, persist=False)
    flags = {"done": args.skip_existing_successful, "failed": args.skip_existing_failed}
    skipped_states = (
        COMPLETED_STATES if args.skip_existing else frozenset(state for state, flag in flags.items() if flag)
    )
    if plan := tracker.plan_run(sampler, store, environment, releases, args.bench):
        plan.run.measure_builds(
            plan.releases, plan.series, skipped_states, include_references=store.persist and not is_variant_run
        )
        if args.profile:
            profile.store_profiles(plan)
    return plan


def run_benchmarks(conf: Any, args: Any) -> int:
    tracker, has_errors, hints = config.create_tracker(conf, args), False, []
    args.range = _expand_hashfile(args.range)
    # Before waiting for the machine lock, so that an invalid range is reported at once.
    releases_by_environment = [
        _select_releases(environment, tracker, args) for environment in tracker.get_environments(None)
    ]
    with tracker.open_session(persist=not args.dry_run) as (sampler, store):
        for job in _create_jobs(tracker.get_environments(sampler.hardware.gpu), releases_by_environment):
            if plan := _measure_job(tracker, sampler, store, job, args):
                if plan.run.result_set.timeline_key:
                    _print_variant_comparisons(plan)
                else:
                    hints.append(_summarize_run(plan, args))
                has_errors |= plan.run.has_errors
    print("\n".join(dict.fromkeys(filter(None, hints))))
    return 2 if has_errors else 0


def _print_variant_comparisons(plan: RunPlan) -> None:
    """Variants are in no history, so their comparison is printed at once."""
    history = plan.run.get_history(plan.series)
    for sequence in history.comparison_sequences:
        if len(sequence.releases) > 1:
            first, last = sequence.releases[0], sequence.releases[-1]
            compare.print_comparison([history], first, last, compare.DEFAULT_TABLE_OPTIONS)


def _summarize_run(plan: RunPlan, args: Any) -> str:
    """Print the results that are not stored, and return a hint for the next command."""
    run = plan.run
    recorded = sorted(run.result_set.releases.values())
    measured = [release for release in plan.releases if release in recorded]
    analyses = run.get_own_history(plan.series).analyses if args.durations or not run.store.persist else []
    for release in measured:
        seconds: defaultdict[str, float] = defaultdict(float)
        for analysis in analyses:
            series, value = analysis.series, analysis.get_value(release.label)
            if value is not None and not run.store.persist:
                print(f"{release.name}  {formatting.format_quantity(value, series.unit):>10}  {series.name}")
            for observations in analysis.records.by_run.values():
                seconds[series.benchmark["name"]] += sum(observations.filter_by_build(release.label).seconds)
        if args.durations:
            print(AsvRun.format_durations(seconds, args.durations))
    if not measured or not run.store.persist:
        return "Nothing was saved."
    machine = run.result_set.machine
    option = f" --machine {shlex.quote(machine)}" if machine != detect_machine_name() else ""
    earlier = measured[-2:-1] or [release for release in recorded if release < measured[-1]][-1:]
    if len(measured) > 3:
        return f"Next: asv-jax report{option}, then asv publish"
    if earlier:
        first = measured[:2] if len(measured) > 1 else [*earlier, *measured]
        return f"Next: asv compare {first[0].name} {first[1].name}{option}, then asv publish"
    return f"Next: asv show {measured[0].name}{option}, or measure another release to compare it with"


def _create_comparison_jobs(tracker: Tracker, environments: list[Environment], args: Any) -> list[Job]:
    """Return the two builds to compare in each environment, or else a comparison of the environments."""
    if interpreters := _create_interpreter_timeline(environments):
        return [(environments[-1], interpreters)]
    first = environments[0]
    if len(first.installed_releases) > 1 and not args.base and spec_parser.are_release_names([args.branch]):
        return [(first, first.installed_releases[-2:])]
    uncatalogued = ResultStore(tracker.results_directory).list_uncatalogued_releases()
    matrix = _get_matrix_environments(environments)
    query_index = bool(matrix)  # an offline node cannot reach the package index
    old, new = index.select_from_catalogue(
        lambda catalogue: spec_parser.parse_pair(args.base, args.branch, catalogue),
        uncatalogued,
        query_index=query_index,
    )
    if old != new:
        return [(environment, [old, new]) for environment in environments]
    if not old.is_variant and len(matrix_timeline := side_by_side.create_matrix_timeline(matrix, old)) > 1:
        return [(first, matrix_timeline)]
    raise UserError(f"Both sides are {old.name}. `asv-jax doctor` compares a release with itself.")


def run_continuous(conf: Any, args: Any) -> int:
    tracker = config.create_tracker(conf, args)
    jobs = _create_comparison_jobs(tracker, tracker.get_environments(hardware.detect_hardware().gpu), args)
    builds, histories = jobs[0][1], []
    with tracker.open_session() as (sampler, store):
        for environment, _ in jobs:
            if plan := tracker.plan_run(sampler, store, environment, sorted(builds), args.bench):
                plan.run.measure_builds(
                    plan.releases, plan.series, include_references=not plan.run.result_set.timeline_key
                )
                if all(build in plan.releases and build not in plan.run.unavailable_builds for build in builds):
                    histories.append(plan.run.get_history(plan.series))
    if not histories:
        log_message("One of the builds could not be measured, so there is nothing to compare.")
        return 2
    results = [compare.print_comparison(histories, builds[0], other, args) for other in builds[1:]]
    return AnalysisResult.merge_results(results).status
