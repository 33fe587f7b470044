"""`asv profile`, and `asv run --profile`."""

import base64
import pstats
import shutil
import zlib
from pathlib import Path
from typing import Any

from asv.commands.asv_profiling import Profile

from asv_jax.builds import index, spec_parser
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.plugin import config
from asv_jax.sampling.run import RunPlan
from asv_jax.suites.series import Series, select_timings


def _collect_profile(plan: RunPlan, release: BuildSpec, series: list[Series]) -> Path:
    """Profile one call of each of `series` that can run, and return the path of the merged profile."""
    sampler, stats, reason = plan.run.sampler, pstats.Stats(), ""
    path = sampler.scratch_directory / "profile"
    build = plan.run.get_build(release)
    for case in series:
        reason = sampler.get_skip_reason(case, build)
        if not reason:
            reply = sampler.run_task(build, [case], "profile", to=str(path))
            reason = reply.error or reply.value.get("skipped", "")
        if not reason:
            stats.add(str(path))
    if not stats.get_stats_profile().func_profiles:
        raise UserError(f"{series[-1].name} did not run on {release.name}: {reason}")
    stats.dump_stats(path)
    return path


def store_profiles(plan: RunPlan) -> None:
    analyses = plan.run.get_history(plan.series).analyses
    for release in plan.releases:
        by_benchmark: dict[str, list[Series]] = {}
        for analysis in (analysis for analysis in analyses if analysis.get_result(release.label).estimate):
            by_benchmark.setdefault(analysis.series.benchmark["name"], []).append(analysis.series)
        for name, series in by_benchmark.items():
            data = base64.b64encode(zlib.compress(_collect_profile(plan, release, series).read_bytes())).decode()
            plan.run.writer.add_profile(name, release.label, data)
        plan.run.sampler.worker_pool.release_build(plan.run.get_build(release))


def profile_benchmark(conf: Any, args: Any) -> Any:
    Profile.find_guis()
    if args.gui and args.gui not in Profile.guis:
        if args.gui == "list":
            return print("\n".join(f"{name}: {gui.description}" for name, gui in Profile.guis.items()))
        raise UserError(f"The profile viewer {args.gui!r} is not installed. `--gui list` shows those that are.")
    tracker = config.create_tracker(conf, args)
    with tracker.open_session(persist=False) as (sampler, store):
        environment = tracker.get_environments(sampler.hardware.gpu)[0]
        if environment.installed_releases and not args.revision:
            release = environment.installed_releases[-1]
        else:
            release = index.select_from_catalogue(
                lambda catalogue: spec_parser.parse_build(args.revision or "latest", catalogue), query_index=True
            )
        plan = tracker.plan_run(sampler, store, environment, [release], [args.benchmark])
        if plan is None:
            raise UserError("Choose a release that this Python supports.")
        series = select_timings(plan.series)
        names = sorted({case.benchmark["name"] for case in series})
        if len(names) > 1:
            raise UserError(f"{args.benchmark!r} matches several benchmarks. Choose one of: {', '.join(names)}.")
        path = _collect_profile(plan, release, series)
        if args.gui:
            return Profile.guis[args.gui].open_profiler_gui(str(path))
        if args.output:
            shutil.copyfile(path, args.output)
        else:
            pstats.Stats(str(path)).sort_stats("cumulative").print_stats()
    return None
