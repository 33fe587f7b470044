"""`asv compare`: asv's table, marked by our verdicts."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asv.util import human_value
from tabulate import tabulate

from asv_jax.analysis import machine_selection
from asv_jax.analysis.history import DISCONNECTED_REASON, AnalysisResult, History
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.analysis.series_results import BuildResult
from asv_jax.builds import side_by_side, spec_parser
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.plugin.config import get_thresholds
from asv_jax.plugin.environment import is_selected, list_matrix_names
from asv_jax.plugin.local_machine import detect_machine_name
from asv_jax.reporting.render import render_template
from asv_jax.reporting.report import Report, describe_builds
from asv_jax.storage.store import ResultStore

MARKS = {
    "worse": "+",
    "better": "-",
    "newly_failing": "!",
    "newly_passing": "*",
    "unconfirmed": "?",
    "disconnected": "?",
    "noisy": "~",
}
SECTIONS = {
    "Benchmarks that have improved:": "-*",
    "Benchmarks that have stayed the same:": " ",
    "Benchmarks that have got worse:": "+!",
    "Benchmarks that could not be judged:": "?~",
    "Benchmarks that are not comparable:": "x",
}
MAX_FINDING_COUNT = 5
# For commands that lack these options.
DEFAULT_TABLE_OPTIONS = Namespace(use_stats=True, sort="name", split=False, only_changed=False)


@dataclass(frozen=True)
class Row:
    mark: str
    before: str
    after: str
    ratio: float | None
    name: str
    is_disconnected: bool

    @property
    def cells(self) -> list[str]:
        ratio = DISCONNECTED_REASON if self.is_disconnected else "n/a"
        if self.ratio is not None:
            ratio = f"{self.ratio:.2f}" if self.ratio >= 0.1 else f"{self.ratio:.3g}"
        return [self.mark, self.before, self.after, ratio, self.name]


def _format_cell(result: BuildResult, unit: str) -> str:
    estimate = result.estimate
    if estimate is None:
        return "failed" if result.state == "failed" else "n/a"
    ci_half_width = (estimate.high - estimate.low) / 2 if estimate.has_variation else None
    return f"{human_value(estimate.value, unit, err=ci_half_width)}{' (two speeds)' if estimate.modes else ''}"


def _create_row(history: History, analysis: SeriesAnalysis, a: str, b: str, args: Any) -> Row | None:
    series, old, new = analysis.series, analysis.get_result(a), analysis.get_result(b)
    if not (old.has_outcome or new.has_outcome):
        return None
    comparison = analysis.compare_builds(a, b)
    mark = MARKS.get(comparison.verdict, " ") if series.metric.is_judged else " "
    if not args.use_stats and comparison.ratio:
        is_within = 1 / args.factor < comparison.ratio < args.factor
        mark = " " if is_within else "+" if comparison.signed_log_ratio > 0 else "-"
    missing_builds = [build for build, result in ((a, old), (b, new)) if not result.has_outcome]
    if any(history.result_set.is_measured_with_other_code(series, build) for build in missing_builds):
        mark = "x"
    cells = _format_cell(old, series.unit), _format_cell(new, series.unit)
    return Row(mark, *cells, comparison.ratio, series.name, comparison.verdict == "disconnected")


def _print_table(rows: list[Row], a: BuildSpec, b: BuildSpec, args: Any) -> None:
    if args.sort == "ratio":
        rows = sorted(rows, key=lambda row: -(row.ratio or float("inf")))
    sides = [
        f"{side} <{spec.name}>" if spec.is_variant else f"{side} [{spec.hash[:8]}] <{spec.name}>"
        for side, spec in (("Before", a), ("After", b))
    ]
    headers = ["Change", *sides, "Ratio", "Benchmark (Parameter)"]
    for title, marks in (SECTIONS if args.split else {"All benchmarks:": "".join(SECTIONS.values())}).items():
        visible_rows = [row for row in rows if row.mark in marks and not (args.only_changed and row.mark in " x")]
        if visible_rows:
            print("" if args.only_changed else f"\n{title}\n")
            print(tabulate([row.cells for row in visible_rows], headers, tablefmt="github", disable_numparse=True))


def print_comparison(
    histories: list[History], a: BuildSpec, b: BuildSpec, args: Any, others: Sequence[History] = (), names: str = ""
) -> AnalysisResult:
    """`names` holds the two builds as the user typed them, for a command that lists all their findings."""
    first = histories[0]
    is_variant_run = bool(first.result_set.timeline_key)
    if is_variant_run:  # use their indices on that timeline
        a, b = (first.result_set.releases[spec.label] for spec in (a, b))
    else:
        names = f"{a.name} {b.name}"
    rows = []
    for history in histories:
        suffix = f" [{history.machine}/{history.environment}]" if len(histories) > 1 else ""
        history_rows = (_create_row(history, analysis, a.label, b.label, args) for analysis in history.analyses)
        rows += [replace(row, name=row.name + suffix) for row in history_rows if row]
    _print_table(rows, a, b, args)
    result = AnalysisResult.merge_results([history.analyse_upgrade(a, b) for history in histories])
    changes = [finding for finding in result.findings if finding.kind != "cliff"][:MAX_FINDING_COUNT]
    covered = set().union(*(machine_selection.find_common_cases(history, a, b) for history in histories))
    labels = a.label, b.label
    changed_packages, builds = first.get_changed_packages(*labels), describe_builds(first, labels)
    text = render_template(
        "compare.txt",
        report=Report("", result, changed_packages=changed_packages, builds=builds, is_summary=True),
        all_findings=names and f"asv-jax report {names}",
        kind="builds" if is_variant_run else "releases",
        worst=changes + [finding for finding in result.findings if finding.kind == "cliff"][:MAX_FINDING_COUNT],
        a=a,
        b=b,
        machine=first.machine,
        is_local_machine=first.machine == detect_machine_name(),
        covered=len(covered),
        cases_by_other_machine=machine_selection.find_cases_on_other_machines(others, covered, a, b),
        total=len({series.case for series in first.suite.series.values()}),
    )
    print(text)
    return result


def _compare_releases(conf: Any, store: ResultStore, a: BuildSpec, b: BuildSpec, args: Any) -> None:
    recorded = machine_selection.load_histories(store, args.machine, get_thresholds(conf, args))
    candidates = [history for history in recorded if is_selected(conf, args.env_spec, history.environment)]
    if not candidates:
        raise UserError("There are no results for that environment. `asv show` lists the recorded ones.")
    selected = machine_selection.select_for_upgrade(candidates, a, b, detect_machine_name())
    print_comparison(selected, a, b, args, [history for history in candidates if history not in selected])


def _compare_variants(conf: Any, store: ResultStore, a: BuildSpec, b: BuildSpec, args: Any) -> None:
    names = shlex.join([args.revision1, args.revision2])
    recorded = machine_selection.load_variant_histories(store, a, b, args.machine, get_thresholds(conf, args))
    if not recorded:
        raise machine_selection.create_disconnected_error(a, b, names)
    is_listable = not spec_parser.are_release_names([args.revision1, args.revision2])
    selected = machine_selection.select_for_upgrade(recorded, a, b, detect_machine_name())
    print_comparison(selected, a, b, args, names=names if is_listable else "")


def compare_results(conf: Any, args: Any) -> None:
    store = ResultStore(Path(conf.results_dir))
    a, b = spec_parser.parse_pair(args.revision1, args.revision2, store.load_catalogue())
    if a.is_variant:
        _compare_variants(conf, store, a, b, args)
    elif a == b and len(matrix_names := list_matrix_names(conf, args.env_spec)) > 1:
        baseline, *others = (a.create_variant(side_by_side.format_label(a, name)) for name in matrix_names)
        for other in others:
            _compare_variants(conf, store, baseline, other, args)
    else:
        _compare_releases(conf, store, a, b, args)
