"""`asv-jax track`: measures a file and prints its history."""

import shutil
import sys
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from asv_jax.analysis import advice, attribution, printed_output
from asv_jax.analysis.advice import Advice
from asv_jax.analysis.clearance import Status
from asv_jax.analysis.comparisons import DEFAULT_FACTOR, Thresholds
from asv_jax.analysis.history import REGRESSION_KINDS, AnalysisResult, History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.base import BuildUnavailableError, BuildUnsupportedError
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import compute_timeline_key, get_baseline_labels
from asv_jax.errors import UserError, log_message
from asv_jax.plugin.local_machine import detect_machine_name
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting import charts, formatting
from asv_jax.reporting import track_summary as view
from asv_jax.reporting.dashboard import site
from asv_jax.reporting.dashboard.model import Site
from asv_jax.reporting.formats import OutputFormat
from asv_jax.reporting.render import render_template
from asv_jax.reporting.report import Report, describe_builds
from asv_jax.sampling import file_plan
from asv_jax.sampling.bisection import find_change_point
from asv_jax.sampling.output_check import (
    OutputChange,
    OutputChecker,
    OutputComparison,
    has_own_output,
    list_output_files,
)
from asv_jax.sampling.run import COMPLETED_STATES
from asv_jax.storage.store import ResultStore
from asv_jax.suites.hints import find_hint
from asv_jax.suites.user_file import UserFile
from asv_jax.system.files import write_atomically
from asv_jax.system.redaction import redact_text
from asv_jax.worker.file_types.diagnostics import DIAGNOSTIC_MARKER

MAX_LINE_COUNT = 8  # how many of a script's last output lines are shown
MAX_FINDING_COUNT = 2  # for how many findings they are shown
MAX_LINE_LENGTH = 200  # characters
MAX_DESCRIBED_BUILDS = 6  # with more builds, only those next to a finding are described
NO_JAX_WARNING = (
    "{name} ran no JAX computation, so this says nothing about JAX. If it only defines things, call them, or add a "
    "setup() that returns what to call. If it needs arguments, give them after --."
)
SUCCESS_STATES = frozenset({"done"})  # --resume retries failures, since their cause may have been fixed


@dataclass(frozen=True)
class TrackRequest:
    user_file: UserFile
    releases: list[BuildSpec]
    thresholds: Thresholds
    bisect: bool
    resume: bool
    kind: str  # the noun for the timeline's entries in printed text

    @property
    def has_fine_threshold(self) -> bool:
        """Whether stored results may need more rounds, because `--factor` is below the default."""
        return self.thresholds.factor < DEFAULT_FACTOR


@dataclass(frozen=True)
class Measurements:
    history: History
    unavailable: dict[BuildSpec, BuildUnavailableError] = field(default_factory=dict)
    changes: list[OutputChange] = field(default_factory=list)  # of its output
    invalid_reason: str = ""  # why its samples support no verdict


def _list_sampled_releases(history: History) -> list[BuildSpec]:
    sampled_labels = {label for analysis in history.analyses for label in analysis.rounds}
    return [release for release in history.releases if release.label in sampled_labels]


def _log_reused_builds(history: History) -> None:
    if reused := [release.label for release in _list_sampled_releases(history)]:
        log_message(
            f"Reusing the last run's results for {', '.join(reused)}. They do not show changes made since to data."
        )
    else:
        log_message("Nothing is reused: no earlier run of this code from this directory measured these releases.")


def _load_complete_history(request: TrackRequest) -> History | None:
    """Return the last run's history if nothing is left to measure. This needs no machine lock."""
    user_file, store = request.user_file, ResultStore(request.user_file.last_run_directory)
    result_set = store.result_sets.get((detect_machine_name(), user_file.environment.name))
    stored_keys = {(series.version, series.device) for series in store.descriptions.stored.series.values()}
    if not result_set or stored_keys != {(user_file.version, user_file.options.device)}:
        return None
    series = file_plan.select_series(user_file, store.suite)
    history = History(store.suite, result_set, request.thresholds, series, request.releases)
    builds = [release.label for release in request.releases]
    analyses = list(map(history.get_analysis, series))
    is_complete = not request.has_fine_threshold and all(
        analysis.is_finished(*builds) and not analysis.failures for analysis in analyses
    )
    # Outputs that differ take further runs to judge.
    outputs = (
        {tuple(list_output_files(analysis, build)) for build in builds}
        for analysis in analyses
        if has_own_output(analysis.series)
    )
    return history if is_complete and all(len(distinct_outputs) == 1 for distinct_outputs in outputs) else None


def _downgrade_memory_output_change(history: History, change: OutputChange) -> OutputChange:
    """Turn a change in printed byte sizes into a note, if the measured memory use changed too."""
    memory = (analysis for analysis in history.judged_analyses if analysis.series.unit == "bytes")
    if change.comparison.is_of_byte_sizes and any(
        analysis.compare_builds(change.before, change.after).is_change for analysis in memory
    ):
        note = "it prints amounts of memory, which changed as measured"
        return replace(change, comparison=OutputComparison(note=note))
    return change


def _measure_file(request: TrackRequest) -> Measurements:
    can_reuse = request.resume and not compute_timeline_key(request.releases)
    if can_reuse and (stored_history := _load_complete_history(request)):
        _log_reused_builds(stored_history)
        return Measurements(stored_history)
    with file_plan.open_file_plan(
        request.user_file, request.releases, request.thresholds, keep=True, resume=request.resume
    ) as (plan, sampler):
        run, releases = plan.run, plan.releases
        if request.resume:
            _log_reused_builds(run.get_history(plan.series, releases))
        supported = list(filter(run.environment.supports_release, releases))
        if request.bisect and len(supported) > 2:
            failed = {build for analysis in run.get_history(plan.series).analyses for build in analysis.failures}
            if retried := [release for release in supported if release.label in failed]:
                run.measure_builds(retried, plan.series, until_decided=False)
            find_change_point(run, supported, plan.series)
            visited = [release for release in supported if release.label in run.result_set.releases]
            run.measure_builds(visited, plan.series, COMPLETED_STATES)
        else:
            skipped_states = SUCCESS_STATES if request.resume and not request.has_fine_threshold else frozenset()
            run.measure_builds(releases, plan.series, skipped_states)
        history, checker = run.get_history(plan.series, releases), OutputChecker(sampler)
        if invalid_reason := sampler.find_invalid_samples():
            shutil.rmtree(request.user_file.last_run_directory)  # so that --resume cannot use them
            return Measurements(history, run.unavailable_builds, invalid_reason=invalid_reason)
        builds = {release.label: run.get_build(release) for release in history.releases}
        checked = (
            sequence.get_analysis(series)
            for sequence in history.comparison_sequences
            for series in filter(has_own_output, plan.series)
        )
        changes = [change for analysis in checked for change in checker.find_changes(analysis, builds)]
        changes = [_downgrade_memory_output_change(history, change) for change in changes]
        return Measurements(history, run.unavailable_builds, changes)


def _save_chart(chart: Path, name: str, analyses: list[SeriesAnalysis], history: History) -> str:
    """Return an error message, or "". A failed write must not prevent the report."""
    try:
        charts.save_chart(chart, name, analyses, history)
    except OSError as error:
        return f"The chart was not saved to {chart}: {error.strerror}. Add --resume --chart PATH to save it elsewhere."
    return ""


def _save_page(page: Path, name: str, history: History, result: AnalysisResult, advices: list[Advice]) -> str:
    """Return an error message, or "", as `_save_chart` does."""
    try:
        write_atomically(page, site.render_single_page(Site({history: result}, {}, []), name, advices))
    except OSError as error:
        return f"The page was not saved to {page}: {error.strerror}. Add --resume --html PATH to save it elsewhere."
    return ""


def _compute_advices(history: History, result: AnalysisResult, *, for_page: bool) -> list[Advice]:
    """Return the advice for the oldest release and, with `for_page`, for each later one."""
    changed = [finding for finding in result.findings if finding.is_of_output]
    return list(islice(advice.iterate_advice(history, changed_outputs=changed), None if for_page else 1))


def _analyse_measurements(measurements: Measurements) -> AnalysisResult:
    history = measurements.history
    result = attribution.remove_redundant_findings(history, history.analyse_history())
    if measurements.invalid_reason:
        return replace(result, findings=[], inconclusive=[], is_evidence_valid=False)
    outputs = [
        history.create_output_finding(
            change.series,
            change.before,
            change.after,
            change.comparison.change,
            change.undone_in,
            change.comparison.wrong_build,
        )
        for change in measurements.changes
        if change.comparison.change
    ]
    fixes = [fix for sequence in history.comparison_sequences for fix in sequence.find_fixed_failures()]
    all_findings = [*outputs, *fixes, *result.findings, *result.inconclusive]
    sampled = _list_sampled_releases(history)
    # Insignificant differences between adjacent releases can add up to a change.
    if len(sampled) > 2 and len(history.comparison_sequences) == 1:
        listed = {finding.series for finding in all_findings}
        end_to_end = attribution.remove_redundant_findings(history, history.analyse_upgrade(sampled[0], sampled[-1]))
        all_findings += [finding for finding in end_to_end.inconclusive if finding.series not in listed]
    return AnalysisResult.from_findings(
        all_findings, result.compared_count, result.superseded_series, attribution.has_run_jax(history)
    )


def _get_last_lines(text: str) -> str:
    """Redact `text` before splitting it, since a private key spans several lines."""
    all_lines = printed_output.split_lines(redact_text(text))
    lines = [line for line in all_lines if line.strip() and DIAGNOSTIC_MARKER not in line]
    return "\n".join(line[:MAX_LINE_LENGTH] for line in lines[-MAX_LINE_COUNT:])


def _collect_printed_output(user_file: UserFile, history: History, result: AnalysisResult) -> list[dict[str, str]]:
    """Return the last output lines before and after the worst findings."""
    first = attribution.find_main_finding(history, result)
    regressions = [finding for finding in (first, *result.findings) if finding and finding.kind in REGRESSION_KINDS]
    shown: dict[tuple[str, BuildSpec], str] = {}
    for finding in regressions:
        # A function's finding shows what the script printed when it was not profiled.
        scripts = [series for series in history.series if series.kind == "Script"] or [finding.series]
        name = user_file.path.name if scripts[0].kind == "Script" else formatting.format_label(finding.series)
        for release in filter(None, (finding.before, finding.after)):
            for file in list_output_files(history.get_analysis(scripts[0]), release.label)[:1]:
                if file.endswith(".txt"):
                    text = (user_file.last_run_directory / file_plan.OUTPUT_DIRECTORY_NAME / file).read_bytes().decode()
                    shown.setdefault((name, release), _get_last_lines(text))
        if len(shown) >= 2 * MAX_FINDING_COUNT:
            break
    return [{"name": name, "release": release.label, "text": text} for (name, release), text in shown.items() if text]


def _get_warning(user_file: UserFile, history: History, result: AnalysisResult) -> str:
    """Return why no release can be reported as unaffected, or ""."""
    if not any(analysis.measured_builds for analysis in history.analyses):
        analyses = map(history.get_analysis, history.series)
        reasons = (analysis.get_result(build).reason for analysis in analyses for build in history.build_labels)
        return f"{user_file.path.name} ran on none of these releases. {find_hint(' '.join(reasons))}".strip()
    if not attribution.has_run_jax(history):
        return NO_JAX_WARNING.format(name=user_file.path.name)
    has_verdict = any(finding.kind in REGRESSION_KINDS or finding.is_fix for finding in result.findings)
    if not result.compared_count and not has_verdict:
        return "Nothing could be compared, so this gives no verdict. Name two or more releases that it runs on."
    return ""


def _serialize_output_change(change: OutputChange, key: str) -> dict[str, str | None]:
    name, text = change.series.params.get("name", ""), change.comparison.change or change.comparison.note
    wrong = {"wrong": change.comparison.wrong_build or None} if change.comparison.change else {}
    return {"name": name, "before": change.before, "after": change.after, key: text, **wrong}


def track_file(request: TrackRequest, output_format: OutputFormat, chart: Path, page: Path | None) -> int:
    user_file, measurements = request.user_file, _measure_file(request)
    history = measurements.history
    if not history.releases:
        raise UserError("None of the releases could be installed, for the reasons above.")
    analyses, result = list(map(history.get_analysis, history.series)), _analyse_measurements(measurements)
    has_values = any(analysis.measured_builds for analysis in analyses)
    with_findings = {finding.series for finding in result.findings}
    charted = sorted(history.judged_analyses, key=lambda analysis: analysis.series not in with_findings)
    chart_error = _save_chart(chart, user_file.path.name, charted, history) if has_values else ""

    skipped = {release.label: str(error) for release, error in measurements.unavailable.items()}
    releases = [release.label for release in request.releases if release.label in (*skipped, *history.build_labels)]
    warning = measurements.invalid_reason or _get_warning(user_file, history, result)
    fixes = (finding for finding in result.findings if finding.is_fix)
    main_finding = attribution.find_main_finding(history, result) or next(fixes, None)
    changed = [change for change in measurements.changes if change.comparison.change]
    noted = [change for change in measurements.changes if change.comparison.note]
    has_overrides = bool(get_baseline_labels(request.releases))
    unaffected, undecided = (None, []) if warning or has_overrides else attribution.find_unaffected(history, result)
    advices = [] if warning or has_overrides else _compute_advices(history, result, for_page=bool(page))
    page_error = _save_page(page, user_file.path.name, history, result, advices) if page and has_values else ""
    if has_overrides and not main_finding:  # --try is usually a search for an improvement
        main_finding = attribution.find_greatest_improvement(history, result)
    extra: dict[str, Any] = {
        "headline": view.format_headline(history, main_finding) if main_finding else None,
        "history": [
            {"release": label, "state": "skipped", "reason": skipped[label]}
            if label in skipped
            else view.serialize_release(label, analyses)
            for label in releases
        ],
        "remarks": view.list_skip_reasons(releases, analyses),
        "newest_unaffected": unaffected.label if unaffected else None,
        "undecided_releases": [release.label for release in undecided],
        "recommended": advices[0].recommended.label if advices and advices[0].recommended else None,
        "warning": warning or None,
        "output_changes": [_serialize_output_change(change, "change") for change in changed],
        "output_notes": [_serialize_output_change(change, "note") for change in noted],
        "printed": _collect_printed_output(user_file, history, result),
        "chart": str(chart) if has_values and not chart_error else None,
    }
    named = {release.label for finding in result.findings for release in (finding.before, finding.after) if release}
    labels = history.build_labels
    shown = [label for label in labels if label in named or len(labels) <= MAX_DESCRIBED_BUILDS]
    report = Report(f"Findings for {user_file.path.name}", result, extra, builds=describe_builds(history, shown))
    if output_format is OutputFormat.json:
        print(report.format_as(output_format))
    else:
        notes: dict[tuple[str, str], list[OutputChange]] = {}
        for change in noted:
            name = change.series.params.get("name", user_file.path.name)
            notes.setdefault((name, change.comparison.note), []).append(change)
        table = view.create_table(releases, skipped, analyses, result)
        parts = {"table": table, "findings": report.format_as(output_format)}
        parts["advice"] = advice_view.format_summary(advices[0]) if advices and advices[0].candidates else ""
        kind = "" if has_overrides else request.kind
        is_markdown = output_format is OutputFormat.markdown
        print(render_template("track.txt", markdown=is_markdown, notes=notes, kind=kind, **parts, **extra))
    sys.stdout.flush()
    if output_format is OutputFormat.markdown:
        log_message(formatting.format_posting_warning([user_file.path.name]))
    for error in filter(None, (chart_error, page_error)):
        log_message(error)
    # Bisection skips builds that do not start. Otherwise an unavailable build makes the result incomplete.
    errors = [] if request.bisect and request.kind == "build" else measurements.unavailable.values()
    has_unavailable_build = any(not isinstance(error, BuildUnsupportedError) for error in errors)
    is_incomplete = has_unavailable_build and result.status is not Status.REGRESSION
    is_error = not (has_values or measurements.invalid_reason) or is_incomplete
    return 2 if is_error else result.status
