"""`asv find`."""

from dataclasses import replace
from typing import Any

from asv_jax.errors import UserError
from asv_jax.plugin import config
from asv_jax.reporting import formatting
from asv_jax.sampling.bisection import find_change_point
from asv_jax.suites.series import select_timings


def find_regression(conf: Any, args: Any) -> int:
    tracker = config.create_tracker(conf, args)
    releases = tracker.select_builds(args.range, query_index=True)
    with tracker.open_session(persist=not args.skip_save) as (sampler, store):
        environment = tracker.get_environments(sampler.hardware.gpu)[0]
        plan = tracker.plan_run(sampler, store, environment, releases, [args.bench]) if len(releases) > 1 else None
        if not plan or len(plan.releases) < 2:
            raise UserError("A search needs two or more releases. Give a range, such as v0.4.30..v0.5.0.")
        found = find_change_point(plan.run, plan.releases, select_timings(plan.series), invert=args.invert)
    direction = "improvement" if args.invert else "regression"
    if not found:
        print(f"No {direction} was confirmed from {releases[0].name} to {releases[-1].name}.")
        result = plan.run.get_history(select_timings(plan.series), plan.releases).analyse_history()
        if result.inconclusive:
            count = formatting.format_count(len(result.inconclusive), "comparison")
            print(f"That is no all-clear: {count} stayed undecided.")
        return 2 if plan.run.has_errors else replace(result, findings=[]).status
    series, change_point = found
    description = (
        "fails"
        if change_point.comparison.verdict == "newly_failing"
        else f"is {formatting.format_change(series, change_point.comparison)}"
    )
    before, after = (plan.run.result_set.releases[build] for build in (change_point.before, change_point.after))
    name = after.name if plan.run.result_set.timeline_key else f"{after.hash[:8]} <{after.name}>"
    print(f"Greatest {direction} found: {name}")
    print(f"{series.name} {description} after {before.name}.")
    return 0
