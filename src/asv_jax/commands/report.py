"""`asv-jax report`: the findings of the recorded history or of one upgrade, or advice on where to move."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from asv_jax.analysis import advice, machine_selection
from asv_jax.analysis.clearance import Status
from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.history import AnalysisResult, History
from asv_jax.builds import spec_parser
from asv_jax.errors import UserError, log_message
from asv_jax.plugin.local_machine import detect_machine_name
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting.formats import OutputFormat
from asv_jax.reporting.report import Report, describe_builds
from asv_jax.storage.store import ResultStore


@dataclass(frozen=True)
class ReportRequest:
    results_directory: Path
    thresholds: Thresholds
    machine: str | None
    bench: list[str]
    user_kind_text: str | None
    show_all: bool
    output_format: OutputFormat

    @cached_property
    def store(self) -> ResultStore:
        return ResultStore(self.results_directory)

    @cached_property
    def user_kind(self) -> str:
        return self.store.suite.parse_user_kind(self.user_kind_text) if self.user_kind_text else ""

    @cached_property
    def patterns(self) -> list[str]:
        """The intersection of `--bench` and `--for`."""
        if not self.user_kind:
            return self.bench
        selected = self.store.suite.select_series(self.bench)
        if names := [series.name for series in selected if series.user_kind == self.user_kind]:
            return names
        raise UserError(
            f"No benchmark that --bench names stands for {self.user_kind}. Leave out one of the two options."
        )

    def load_histories(self) -> list[History]:
        store = self.store
        recorded = machine_selection.load_histories(store, self.machine, self.thresholds, self.patterns)
        archived = dict.fromkeys(series.workload for series in store.descriptions.archived.series.values())
        if recorded[0].suite is not store.suite:
            log_message("These results were measured with code that has since been edited, renamed or removed.")
        elif archived and not self.patterns:
            log_message(
                f"Left out, since their code has changed: {', '.join(archived)}. Name one with --bench to see it."
            )
        return recorded


def _create_history_report(request: ReportRequest) -> Report:
    histories = machine_selection.select_for_history(request.load_histories(), detect_machine_name())
    releases = sorted({release for history in histories for release in history.releases})
    machine, newest = histories[0].machine, releases[-1].label
    title = f"JAX {releases[0].label} to {newest}, {len(releases)} recorded, on {machine}"
    result = AnalysisResult.merge_results([history.analyse_history() for history in histories])
    return Report(title, result, {"machine": machine}, newest=newest)


def _create_upgrade_report(request: ReportRequest, before: str, after: str) -> Report:
    store, thresholds = request.store, request.thresholds
    old, new = spec_parser.parse_pair(before, after, store.load_catalogue())
    if not old.is_variant:
        recorded = request.load_histories()
    else:
        machine, patterns = request.machine, request.patterns
        recorded = machine_selection.load_variant_histories(store, old, new, machine, thresholds, patterns)
        if not recorded:
            raise machine_selection.create_disconnected_error(old, new, shlex.join([before, after]))
    histories = machine_selection.select_for_upgrade(recorded, old, new, detect_machine_name())
    first, labels = histories[0], (old.label, new.label)
    result = AnalysisResult.merge_results([history.analyse_upgrade(old, new) for history in histories])
    title = f"JAX {old.label} → {new.label} on {first.machine}"
    context = {"machine": first.machine}, first.get_changed_packages(*labels), describe_builds(first, labels)
    return Report(title, result, *context, newest=new.label, is_upgrade=True)


def _print_advice(request: ReportRequest, name: str) -> int:
    current_release, recorded = request.store.load_catalogue().find_release(name), request.load_histories()
    history = machine_selection.select_for_advice(recorded, current_release, detect_machine_name())
    others = [other for other in recorded if other.machine != history.machine]
    upgrade_advice = advice.compute_advice(history, current_release, other_histories=others)
    print(advice_view.render_advice(upgrade_advice, request.output_format, request.user_kind))
    return Status.INCONCLUSIVE if upgrade_advice.is_inconclusive else 0


def print_answer(request: ReportRequest, before: str | None, after: str | None) -> int:
    """Print the report or the advice, and return the exit status."""
    if before and not after:
        if ".." not in before:
            return _print_advice(request, before)
        before, _, after = before.partition("..")
        if not before or not after:
            raise UserError("Name two releases, as in `asv-jax report v0.4.30 v0.5.0`, one for advice, or none.")
    report = _create_upgrade_report(request, before, after) if before and after else _create_history_report(request)
    if request.show_all:
        report = replace(report, newest="", lists_all_inconclusive=True)
    print(report.format_as(request.output_format))
    return report.result.status
