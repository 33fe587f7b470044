"""Formats numbers, labels and findings as text."""

import re
import shlex
from functools import cache
from math import floor, log10

from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.estimates import Estimate
from asv_jax.analysis.history import DISCONNECTED_REASON, Finding
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.libraries import is_library
from asv_jax.builds.spec import BuildSpec
from asv_jax.suites.series import Series

_UNIT_SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
_PACKAGE_BY_MODULE = {"sklearn": "scikit-learn", "skimage": "scikit-image"}  # libraries whose import name differs


def format_number(value: float, digits: int = 3) -> str:
    if not value or not 1e-3 <= abs(value) < 1e6:
        return f"{value:.{digits}g}"
    return f"{round(value, digits - 1 - floor(log10(abs(value)))):,g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return "n/a"
    if unit not in _UNIT_SCALES or (unit, value) == ("seconds", 0):
        return format_number(value) + "x" * (unit == "ratio")
    scale, symbol = next((pair for pair in _UNIT_SCALES[unit] if abs(value) >= pair[0]), _UNIT_SCALES[unit][-1])
    return f"{format_number(value / scale)} {symbol}"


def format_factor(ratio: float) -> str:
    size = max(ratio, 1 / ratio)
    return f"{format_number(size, 3 if size < 2 else 2)}x"


def format_interval(comparison: Comparison) -> str:
    oriented = comparison if (comparison.ratio or 1) >= 1 else comparison.reverse_direction()
    if not (oriented.ratio and oriented.low and oriented.high):
        return "no interval"
    digits = 3 if oriented.ratio < 2 else 2
    return f"{format_number(oriented.low, digits)}–{format_number(oriented.high, digits)}x"


def format_change(series: Series, comparison: Comparison, size: str | None = None) -> str:
    """Return text such as "2x slower", or "slower" if there is no ratio. `size` overrides the "2x"."""
    metric = series.metric
    has_increased = (comparison.signed_log_ratio > 0) != metric.higher_is_better
    if size is None:
        size = format_factor(comparison.ratio) if comparison.ratio else ""
    return (metric.increase_template if has_increased else metric.decrease_template).format(size).strip()


def format_modes(estimate: Estimate | None, unit: str) -> str:
    modes = estimate.modes if estimate else None
    return f"two speeds: {' and '.join(format_quantity(mode, unit) for mode in modes)}" if modes else ""


def format_label(series: Series) -> str:
    """Return the case's label, without asv's quotes and without the device, which findings show separately."""
    if "label" in series.case_metadata:
        return str(series.case_metadata["label"])
    values = [value for name, value in series.params.items() if name != "device" or not series.device]
    name = series.benchmark.get("pretty_name") or (series.workload if series.is_workload else series.benchmark["name"])
    return f"{name}({', '.join(values)})" if values else str(name)


def format_label_with_device(series: Series) -> str:
    """Return the label for lists that have no device column. The CPU is implied."""
    return f"{format_label(series)} on the GPU" if series.device == "gpu" else format_label(series)


def format_reference_label(series: Series, reference_case: Series) -> str:
    return ", ".join(value for name, value in reference_case.params.items() if value != series.params[name])


def format_finding(finding: Finding) -> str:
    series, comparison = finding.series, finding.comparison
    values = [format_quantity(value, series.unit) for value in finding.values]
    if finding.is_of_output:
        wrong = finding.wrong_release
        evidence = f"A run without jit or in float64 shows that {wrong.label} is wrong" if wrong else ""
        return ". ".join(filter(None, [finding.reason, evidence]))
    if comparison.verdict == "incomplete":
        return finding.reason
    if finding.is_fix:
        return f"runs, where it failed before: {finding.reason}"
    if finding.kind == "failure" or finding.values[1] is None:
        return f"fails: {finding.reason}"
    if finding.reference_case:
        reference_label = format_reference_label(series, finding.reference_case)
        both_values = f"{values[1]} against {values[0]}"
        factor = format_factor(comparison.ratio or 1)
        return f"{factor} slower than {reference_label} in {finding.after.label} ({both_values})"
    if comparison.is_inconclusive:
        reason = f", {DISCONNECTED_REASON}" if comparison.verdict == "disconnected" else ""
        return f"{series.metric.name} {values[0]} → {values[1]}{reason}"
    bounds = f"{format_interval(comparison)}; " if comparison.ratio and comparison.low else ""
    suffix = ", gradually" if finding.is_gradual else ""
    return f"{format_change(series, comparison)} ({bounds}{values[0]} → {values[1]}){suffix}"


@cache
def _get_newest_release() -> BuildSpec:
    return Catalogue.load_default().releases[-1]


@cache
def _are_successive(earlier: BuildSpec, later: BuildSpec) -> bool:
    return not any(earlier < release < later for release in Catalogue.load_default().releases)


def _are_adjacent(earlier: BuildSpec | None, later: BuildSpec) -> bool:
    if earlier and earlier.is_variant and later.is_variant:
        return later.index - earlier.index <= 1 or bool(later.baseline_label)
    return earlier is None or _are_successive(earlier, later)


def has_exact_release(finding: Finding) -> bool:
    """Return whether one release is known to have introduced `finding`, because its predecessor was measured."""
    return _are_adjacent(finding.last_good, finding.introduced)


def format_release_range(finding: Finding) -> str:
    if finding.last_good and not has_exact_release(finding):
        return f"between {finding.last_good.label} and {finding.introduced.label}"
    return f"in {finding.introduced.label}"


def format_fix_release(finding: Finding) -> str:
    """Return "in X" or "by X" for the release that fixed `finding` or, failing that, reduced it."""
    release = finding.fixed_in or finding.eased_in
    assert release
    return f"{'in' if _are_adjacent(finding.last_bad, release) else 'by'} {release.label}"


def _format_cliff_resolution(finding: Finding) -> str:
    assert finding.reference_case and finding.last_bad
    remaining = finding.remaining and finding.remaining.ratio
    last = f"{format_factor(remaining)} in {finding.last_bad.label}; " if remaining else ""
    if finding.status == "masked":
        reference_label = format_reference_label(finding.series, finding.reference_case)
        return f"{last}not fixed: it is gone {format_fix_release(finding)} only because {reference_label} got slower"
    return last + _format_change_resolution(finding)


def _format_change_resolution(finding: Finding) -> str:
    basis = "" if finding.is_resolution_measured else ", going by the confirmed steps"
    is_variant = finding.newest.is_variant
    is_current = not is_variant and not finding.newest < _get_newest_release()
    newest = f"in {finding.newest.label}{'' if is_current else ', the newest measured'}"
    if finding.fixed_in:
        eased = f"mostly recovered by {finding.eased_in.label}, " if finding.eased_in else ""
        return f"{eased}fixed {format_fix_release(finding)}{basis}"
    if finding.status == "partly recovered":
        remainder = f", still {format_change(finding.series, finding.remaining)} {newest}" if finding.remaining else ""
        return f"partly recovered {format_fix_release(finding)}{basis}{remainder}"
    if not finding.status or (is_variant and finding.newest == finding.after):
        return ""
    return "not fixed" if is_current else f"still {newest}"


def format_resolution(finding: Finding) -> str:
    return _format_cliff_resolution(finding) if finding.reference_case else _format_change_resolution(finding)


def format_cause(finding: Finding) -> str:
    """Return the library that a change is attributed to, for a case that does not use JAX."""
    library = finding.series.library
    if library == "jax" or finding.reference_case or finding.comparison.is_inconclusive:
        return ""
    package = _PACKAGE_BY_MODULE.get(library, library.lower().replace("_", "-"))
    for name, (old, new) in finding.changed_packages.items():
        if name.partition("-cuda")[0] == package:
            return f"from {library} {old} → {new}, not JAX"
    return f"it runs on {library}, not JAX"


def format_package_changes(packages: dict[str, tuple[str, str]]) -> str:
    """Format the version changes in `packages`, excluding JAX and the measurement dependencies."""
    versions = ((name, old or "none", new or "none") for name, (old, new) in packages.items() if is_library(name))
    return ", ".join(f"{name} {old} → {new}" for name, old, new in versions)


def format_explain_prefix(series: Series) -> str:
    name = series.name
    # Double quotes read better around asv's single ones, where the shell expands nothing inside them.
    quoted = f'"{name}"' if re.fullmatch(r"[\w .,()'+=/-]+", name) else shlex.quote(name)
    return f"asv-jax explain {quoted}"


def format_explain_command(finding: Finding) -> str:
    releases = [finding.after] if finding.reference_case or not finding.before else [finding.before, finding.after]
    return " ".join([format_explain_prefix(finding.series), *(release.name for release in releases)])


def format_posting_warning(file_names: list[str]) -> str:
    return (
        f"The report holds code or output from these files of yours, so read it before posting: {', '.join(file_names)}"
    )
