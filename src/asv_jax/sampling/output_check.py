"""Decides whether a file's output changed between builds. Perturbed reruns test each apparent change."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from packaging.version import Version

from asv_jax.analysis import output_comparison, printed_output
from asv_jax.analysis.output_comparison import Output, Rerun
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.builds.build import Build
from asv_jax.sampling.file_sampler import FileSampler, get_output_key
from asv_jax.suites.series import Series
from asv_jax.worker.file_types import perturbations

NEW_STREAM_VERSION = Version("0.5.0")
NEW_STREAM_REASON = "`jax.random` gives other values from 0.5.0 on"
ROUNDING_GROWTH_REASON = "rounding grows over its steps"
BENIGN_DIFFERENCES = {
    ".txt": "versions, timings, last digits or what varies between runs differ",
    ".npz": "its last digits differ",
}


class BuildOutputs(NamedTuple):
    build: Build
    files: list[str]  # the outputs of its processes


class OutputComparison(NamedTuple):
    change: str = ""  # how the output changed, if the change is significant
    note: str = ""  # otherwise, why it is not identical
    is_of_byte_sizes: bool = False  # whether only printed amounts of memory changed
    wrong_build: str = ""  # of the two, where a reference run shows that


@dataclass(frozen=True)
class OutputChange:
    series: Series
    before: str
    after: str
    comparison: OutputComparison
    undone_in: str | None = None


def list_output_files(analysis: SeriesAnalysis, build: str) -> list[str]:
    """Disturbed samples are included, since load does not affect the output."""
    key = get_output_key(analysis.series)
    outputs = (
        output for observed in analysis.records.by_run.values() for output in observed.filter_by_build(build).outputs
    )
    files = (output["kept"].get(key) for output in outputs if output)
    return list(dict.fromkeys(filter(None, files)))


def has_own_output(series: Series) -> bool:
    """Every series of a process shares its output, which is reported only with the case's `time_run`."""
    return series.method == "time_run" and get_output_key(series) == series.case_metadata["entry"]["key"]


@lru_cache(maxsize=8)
def _load_output(path: Path) -> Output:
    if path.suffix == ".txt":
        return printed_output.parse_text(path.read_bytes().decode())
    with np.load(path) as arrays:
        return output_comparison.parse_arrays(arrays)


class OutputChecker:
    def __init__(self, sampler: FileSampler) -> None:
        self.sampler = sampler
        self._perturbed_files: dict[tuple[Build, str, str], dict[str, str]] = {}

    def _read_output(self, file: str) -> Output:
        return _load_output(self.sampler.output_directory / file)

    def has_output(self, outputs: BuildOutputs) -> bool:
        return bool(self._read_output(outputs.files[0]))

    def _run_perturbations(self, series: Series, outputs: BuildOutputs, *names: str) -> list[Output]:
        found = []
        for perturbation in names:
            key = outputs.build, series.process_key, perturbation
            if key not in self._perturbed_files:
                self._perturbed_files[key] = self.sampler.run_perturbed(outputs.build, series, perturbation)
            if file := self._perturbed_files[key].get(get_output_key(series)):
                found.append(self._read_output(file))
        return found

    def _pair_with_reruns(self, series: Series, outputs: BuildOutputs, *names: str) -> list[Rerun]:
        return output_comparison.pair_reruns(
            [self._read_output(outputs.files[0]), *self._run_perturbations(series, outputs, *names)]
        )

    def _measure_variation(self, series: Series, old: BuildOutputs, new: BuildOutputs) -> list[Rerun]:
        """Return the run-to-run variation that may explain a difference.

        Variation on only one build is excluded if most of that build's runs differ from the other's.
        """
        old_runs, new_runs = (list(map(self._read_output, side.files)) for side in (old, new))
        before, after = old_runs[0], new_runs[0]
        is_printed = old.files[0].endswith(".txt")
        if is_printed and output_comparison.describe_difference(
            before, after, output_comparison.find_common_variation(old_runs, new_runs)
        ):
            old_runs += self._run_perturbations(series, old, perturbations.FAST_CLOCK)
            new_runs += self._run_perturbations(series, new, perturbations.FAST_CLOCK)

        is_explained = not output_comparison.describe_difference(
            before, after, output_comparison.pair_reruns(old_runs, new_runs)
        )
        if is_explained and output_comparison.describe_difference(
            before, after, output_comparison.find_common_variation(old_runs, new_runs)
        ):
            # Only one build varies, so count how often the two builds differ.
            old_repeats, new_repeats = (
                self._run_perturbations(series, side, *perturbations.REPEATS) for side in (old, new)
            )
            old_runs += old_repeats
            new_runs += new_repeats
            common = output_comparison.find_common_variation(old_runs, new_runs)
            pairs = zip(old_repeats, new_repeats, strict=False)
            if 2 * sum(bool(output_comparison.describe_difference(a, b, common)) for a, b in pairs) > len(
                perturbations.REPEATS
            ):
                return common
        return output_comparison.pair_reruns(old_runs, new_runs)

    def compare_outputs(self, series: Series, old: BuildOutputs, new: BuildOutputs) -> OutputComparison:
        """`old` is of the earlier release, or of the same one."""
        shared = set(old.files).intersection(new.files)
        if shared == {*old.files, *new.files}:
            return OutputComparison()
        # Compare each build by an output that the other never produced, if it has one.
        old, new = (side._replace(files=sorted(side.files, key=shared.__contains__)) for side in (old, new))
        before, after, variation = (
            self._read_output(old.files[0]),
            self._read_output(new.files[0]),
            self._measure_variation(series, old, new),
        )
        change = output_comparison.describe_difference(before, after, variation)
        if not change and output_comparison.differs_in_small_values(before, after, variation):
            change = output_comparison.describe_difference(
                before, after, variation, self._pair_with_reruns(series, old, *perturbations.ULP_PERTURBATIONS)
            )
        if not change:
            return (
                OutputComparison() if shared else OutputComparison(note=BENIGN_DIFFERENCES[Path(old.files[0]).suffix])
            )
        reasons = []
        # The random stream of a commit does not follow from its base release.
        if (
            old.build.spec.release.sort_key < NEW_STREAM_VERSION <= new.build.spec.release.sort_key
            or old.build.spec.overlay != new.build.spec.overlay
        ):
            for plain, with_old_stream in self._pair_with_reruns(series, new, perturbations.LEGACY_PRNG):
                if output_comparison.describe_difference(plain, with_old_stream, variation):
                    reasons, after = [NEW_STREAM_REASON], with_old_stream
                    change = output_comparison.describe_difference(before, after, variation)
        if change:
            change = output_comparison.describe_difference(
                before, after, variation, self._pair_with_reruns(series, old, *perturbations.ULP_PERTURBATIONS)
            )
            reasons.append(ROUNDING_GROWTH_REASON)
        if not change:
            return OutputComparison(note=", and ".join(reasons))
        return OutputComparison(
            change, is_of_byte_sizes=output_comparison.differs_only_in_byte_sizes(before, after, variation)
        )

    def find_wrong_build(self, series: Series, old: BuildOutputs, new: BuildOutputs) -> str:
        """Return the label of the build whose output a reference run contradicts, or an empty string.

        The reference must be the same on both builds, and must agree with exactly one of them.
        """
        before, after, variation = (
            self._read_output(old.files[0]),
            self._read_output(new.files[0]),
            self._measure_variation(series, old, new),
        )
        for perturbation in perturbations.REFERENCE_SETTINGS:
            references = self._run_perturbations(series, new, perturbation)
            references += self._run_perturbations(series, old, perturbation) if references else []
            is_old_right, is_new_right = (
                len(references) == 2
                and all(output_comparison.matches_reference(*pair, one, variation) for one in references)
                for pair in ((before, after), (after, before))
            )
            if is_old_right != is_new_right:
                return new.build.label if is_old_right else old.build.label
        return ""

    def find_changes(self, analysis: SeriesAnalysis, builds: dict[str, Build]) -> list[OutputChange]:
        """Return each adjacent pair whose output differs. A revert is recorded in the earlier change's `undone_in`."""
        outputs_by_build = {
            label: BuildOutputs(builds[label], list_output_files(analysis, label)) for label in analysis.builds
        }
        outputs_by_build = {label: outputs for label, outputs in outputs_by_build.items() if outputs.files}
        changes: list[OutputChange] = []
        for a, b in pairwise(outputs_by_build):
            comparison = self.compare_outputs(analysis.series, outputs_by_build[a], outputs_by_build[b])
            is_undoing = False
            for index, earlier in enumerate(changes if any(comparison) else []):
                if earlier.comparison.change and not earlier.undone_in:
                    since = self.compare_outputs(analysis.series, outputs_by_build[earlier.before], outputs_by_build[b])
                    is_undoing = is_undoing or not since.change  # all later changes are undone too
                    changes[index] = replace(earlier, undone_in=b if is_undoing else None)
            if any(comparison) and not is_undoing:
                if comparison.change and not comparison.is_of_byte_sizes:
                    wrong_build = self.find_wrong_build(analysis.series, outputs_by_build[a], outputs_by_build[b])
                    comparison = comparison._replace(wrong_build=wrong_build)
                changes.append(OutputChange(analysis.series, a, b, comparison))
        return changes
