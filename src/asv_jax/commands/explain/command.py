"""Finds the two sides to compare, runs each analysis on them, and writes the report."""

import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from asv_jax.analysis import attribution
from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.series_analysis import ChangePoint
from asv_jax.commands.explain import changed_output, commits, experiments, layers, packages, reproducer, traces
from asv_jax.commands.explain.change_location import Locator, locate_metric_change, locate_output_change
from asv_jax.commands.explain.context import ExplainContext, Side
from asv_jax.errors import UserError, log_message
from asv_jax.reporting import charts, formatting
from asv_jax.reporting.render import render_template
from asv_jax.sampling.bisection import find_change_point
from asv_jax.sampling.output_check import OutputChange
from asv_jax.sampling.run import COMPLETED_STATES, RunPlan
from asv_jax.suites import metrics
from asv_jax.suites.series import Series, select_timings
from asv_jax.system.files import write_atomically
from asv_jax.system.redaction import redact_text


@dataclass(frozen=True)
class Explanation:
    text: str
    output_directory: Path
    file_names: list[str]  # of the user's files that its code, compiled programs or output come from
    exit_status: int = 0


def save_explanation(context: ExplainContext, explanation: Explanation) -> None:
    if explanation.file_names:
        log_message(formatting.format_posting_warning(explanation.file_names))
    try:
        shutil.copytree(context.attachment_directory, explanation.output_directory, dirs_exist_ok=True)
    except OSError:
        raise UserError(
            "The report is printed above, but it could not be saved with its attachments in "
            f"{explanation.output_directory}. Name a writable directory with --output."
        ) from None
    log_message(f"Saved with its attachments in {explanation.output_directory}")


def _find_change(plan: RunPlan, invert: bool) -> tuple[Series, ChangePoint] | None:
    """Search timings first, as most users mean those, and cases before the whole script, as they say more."""
    case_series = [series for series in plan.series if series.kind not in ("", "Script") and series.is_always_measured]
    primary = [series for series in case_series if series.metric is not metrics.FIRST_CALL]
    primary = primary or select_timings(plan.series)
    others = [series for series in plan.series if series not in primary]
    secondary = [series for series in others if series.metric.name in ("run", "compile", "peakmem", "error")]
    for group in filter(None, (primary, secondary, [series for series in others if series not in secondary])):
        if found := find_change_point(plan.run, plan.releases, group, invert=invert, scan=False):
            return found
    return None


def _find_cause(
    context: ExplainContext, sides: list[Side], run_experiment: packages.RunExperiment, locate: Locator
) -> dict[str, Any]:
    """Attribute the change to a library, or else to a commit. `sides` is [good, bad]."""
    log_message("Trying the libraries that moved")
    package_analysis = packages.analyse_packages(context, sides, run_experiment, locate)
    search = None if package_analysis.is_libraries else commits.search_commits(context, sides, locate)
    if search and search.jaxlib_commits and not search.first_bad_commit:
        listing = "".join(f"{commit.id} {commit.subject}\n" for commit in search.jaxlib_commits)
        write_atomically(context.attachment_directory / "jaxlib-commits.txt", listing)
    overlaid = [(side.label, context.get_packages(side)["jaxlib"]) for side in sides if side.build.spec.overlay]
    return {"packages": package_analysis, "search": search, "overlaid": overlaid}


def _explain_changed_output(context: ExplainContext, change: OutputChange) -> Explanation:
    releases = context.plan.run.result_set.releases
    sides = [context.create_side(releases[build], change.series) for build in (change.before, change.after)]
    checker = context.checker
    assert checker
    good_outputs = changed_output.collect_outputs(context.plan, change.series, releases[change.before])
    evaluate = partial(experiments.evaluate_output, checker, good_outputs, change.series)
    run_experiment = partial(experiments.run_experiment, checker.sampler, sides[1], evaluate)
    variables = _find_cause(context, sides, run_experiment, partial(locate_output_change, checker))
    variables |= _compare_programs(context, sides) | {"fast": sides[0], "slow": sides[1], "series": change.series}
    text = render_template(
        "changed_output.md", name=context.format_title(change.series), change=change, is_cliff=False, **variables
    )
    return _write_report(context, sides, text)


def _explain_no_finding(context: ExplainContext, invalid_reason: str = "") -> Explanation:
    plan = context.plan
    first, last = plan.releases[0], plan.releases[-1]
    history = plan.run.get_history(plan.series, plan.releases)
    if not invalid_reason and context.checker and not attribution.has_run_jax(history) and history.judged_analyses:
        invalid_reason = "No JAX computation ran, so this says nothing about JAX."
    result = attribution.remove_redundant_findings(history, history.analyse_upgrade(first, last))
    if invalid_reason:
        result = replace(result, findings=[], is_evidence_valid=False)
    rows = [
        (context.format_title(analysis.series), analysis, analysis.compare_builds(first.label, last.label))
        for analysis in history.judged_analyses
    ]
    variables = {"rows": rows, "first": first, "last": last, "result": result, "invalid_reason": invalid_reason}
    sides = [context.create_side(end, select_timings(plan.series)[0]) for end in (first, last)]
    text = render_template("no_difference.md", **variables)
    return replace(_write_report(context, sides, text), exit_status=result.status)


def create_explanation(context: ExplainContext) -> Explanation:
    plan = context.plan
    timings = select_timings(plan.series)
    first, last = plan.releases[0], plan.releases[-1]
    if first == last:
        return _explain_single_release(context, timings)
    if context.repository and not first.is_variant:  # report a wrong --repo before minutes of measuring
        context.repository.get_commit(f"jax-{first.name}")
    for release in (first, last):
        if not plan.run.can_start(release):
            raise plan.run.unavailable_builds[release]
    found = _find_change(plan, invert=False)
    if context.checker and (invalid_reason := context.checker.sampler.find_invalid_samples()):
        return _explain_no_finding(context, invalid_reason)
    if not found and context.checker and (change := changed_output.find_output_change(plan, context.checker)):
        return _explain_changed_output(context, change)
    found = found or _find_change(plan, invert=True)  # an improvement is explained in the same way, from the other side
    if not found:
        return _explain_no_finding(context)
    history = plan.run.get_history(plan.series, plan.releases)
    series, change_point = found
    analysis, builds = history.get_analysis(series), (change_point.before, change_point.after)
    sides = [context.create_side(history.result_set.releases[build], series) for build in builds]
    values = [analysis.get_value(build) for build in builds]
    charts.save_chart(context.attachment_directory / "history.svg", context.format_title(series), [analysis])
    comparison = change_point.comparison
    if comparison.verdict == "better":
        return _explain_regression(
            context, sides[::-1], comparison.reverse_direction(), values=values[::-1], overall=None
        )
    overall = analysis.compare_builds(first.label, last.label) if (first.label, last.label) != builds else None
    return _explain_regression(context, sides, comparison, values=values, endpoints=(first, last), overall=overall)


def _explain_single_release(context: ExplainContext, timings: list[Series]) -> Explanation:
    run, (release,) = context.plan.run, context.plan.releases
    reference_cases = [case for series in timings for case in run.store.suite.get_reference_cases(series)]
    run.measure_builds([release], list(dict.fromkeys([*timings, *reference_cases])), COMPLETED_STATES)
    if release in run.unavailable_builds:
        raise run.unavailable_builds[release]
    history = run.get_history(timings)
    cliffs = [finding for finding in history.analyse_upgrade(release, release).findings if finding.reference_case]
    if cliffs:
        slow, fast = cliffs[0].series, cliffs[0].reference_case
        assert fast
        sides = [
            context.create_side(release, fast, formatting.format_reference_label(slow, fast)),
            context.create_side(release, slow, formatting.format_reference_label(fast, slow)),
        ]
        return _explain_regression(context, sides, cliffs[0].comparison, values=cliffs[0].values, overall=None)
    series = timings[0]
    result = history.get_analysis(series).get_result(release.label)
    variables = {"series": series, "result": result, "has_reference_cases": bool(reference_cases)}
    text = render_template("one_case.md", name=context.format_title(series), release=release, **variables)
    return _write_report(replace(context, profile=True), [context.create_side(release, series)], text)


def _explain_regression(
    context: ExplainContext, sides: list[Side], comparison: Comparison, **variables: Any
) -> Explanation:
    sampler, directory = context.plan.run.sampler, context.attachment_directory
    fast, slow = sides
    is_cliff = fast.build == slow.build
    experiment_runner = experiments.ExperimentRunner(context, sides, comparison)
    cause: dict[str, Any] = {"packages": packages.PackageAnalysis(), "search": None, "overlaid": []}
    if not is_cliff:
        cause = _find_cause(context, sides, experiment_runner.run_experiment, partial(locate_metric_change, comparison))
    workarounds = []
    if not cause["packages"].is_libraries:
        log_message("Trying other settings")
        device = slow.series.device or experiment_runner.samples[0].device or "cpu"
        workarounds = experiment_runner.try_workarounds(device)
    programs = _compare_programs(context, sides)
    tool = context.checker.sampler.file_type.command if context.checker else ""
    script, runner = None, None
    if not tool:
        log_message("Running the reproducer")
        series = [fast.series, slow.series] if is_cliff else [slow.series]
        script = reproducer.create_reproducer(context.get_source(slow.series), series, sampler)
        write_atomically(directory / "reproducer.py", script.public_text)
        runner = reproducer.ReproducerRunner(sampler, script.private_text, (fast, slow))
    text = render_template(
        "explain.md",
        **variables,
        name=context.format_title(slow.series),
        fast=fast,
        slow=slow,
        series=slow.series,
        is_cliff=is_cliff,
        comparison=comparison,
        experiment_runner=experiment_runner,
        **cause,
        workarounds=workarounds,
        **programs,
        tool=tool,
        script=script,
        reproducer_result=runner and runner.verify_change(comparison.verdict == "newly_failing"),
        system=redact_text(re.sub(r"node='[^']*', ", "", sampler.get_system_info(slow.build, slow.series.device))),
        hardware=sampler.hardware,
    )
    if runner and context.profile and shutil.which("nsys"):
        # An Nsight Systems report holds the host name and environment variables.
        private_directory = directory / "not-for-posting"
        private_directory.mkdir()
        for side_index, side in enumerate(sides):
            output_path = private_directory / f"nsys-{_slugify(side.label)}"
            runner.run_script(side_index, ["nsys", "profile", f"--output={output_path}"])
    explanation = _write_report(context, sides, text)
    return replace(explanation, file_names=script.file_names) if script else explanation


def _compare_programs(context: ExplainContext, sides: list[Side]) -> dict[str, Any]:
    log_message("Comparing the compiled programs")
    programs = [_dump_programs(context, side) for side in sides]
    texts = [{layer: "\n".join(parts) for layer, parts in program.get("layers", {}).items()} for program in programs]
    old, new = (f"{formatting.format_label(side.series)}, {side.label}" for side in sides)
    changes = [
        layers.compare_layer(layer, *(by_layer.get(layer, "") for by_layer in texts), titles=(old, new))
        for layer in layers.LAYERS
    ]
    for change in changes:
        if change.is_captured and change.is_change:
            diff_path = context.attachment_directory / f"{_slugify(change.layer)}.diff"
            write_atomically(diff_path, "\n".join(change.diff) + "\n")
    return {"changes": changes, "buffers": [program.get("buffers") for program in programs]}


def _dump_programs(context: ExplainContext, side: Side) -> dict[str, Any]:
    sampler, directory = context.plan.run.sampler, context.attachment_directory
    dump_directory = sampler.scratch_directory / f"dump-{_slugify(side.label)}"
    reply = sampler.run_task(side.build, [side.series], "programs", to=str(dump_directory))
    programs: dict[str, Any] = reply.value or {}
    for layer, parts in programs.get("layers", {}).items():
        text = "\n".join(layers.normalise_program(layer, "\n".join(parts), numbered=True))
        write_atomically(directory / f"{_slugify(layer)}-{_slugify(side.label)}.txt", text + "\n")
    return programs


def _slugify(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip("-.").lower()


def _get_output_directory(context: ExplainContext, sides: list[Side]) -> Path:
    labels = {side.build.label for side in sides}
    versions = "-".join(_slugify(release.label) for release in context.plan.releases if release.label in labels)
    title = _slugify(context.format_title(sides[-1].series))[:120]
    return (context.output_directory or Path(f"explain-{title}-{versions}")).resolve()


def _write_report(context: ExplainContext, sides: list[Side], text: str) -> Explanation:
    sampler, directory = context.plan.run.sampler, context.attachment_directory
    for side in sides if context.profile else []:
        trace_directory = sampler.scratch_directory / f"trace-{_slugify(side.label)}"
        reply = sampler.run_task(side.build, [side.series], "trace", to=str(trace_directory))
        traces.copy_anonymized_traces(trace_directory, directory / trace_directory.name)
        text += f"\n\nProfiler trace of {side.label}: " + (
            f"not taken, since it {reply.error}" if reply.error else f"`{trace_directory.name}/`"
        )
    write_atomically(directory / "report.md", text + "\n")
    file_names = [context.checker.sampler.user_file.path.name] if context.checker else []
    return Explanation(text, _get_output_directory(context, sides), file_names)
