"""Findings for one machine and environment, over all its releases or for one upgrade."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from asv_jax.analysis import cliffs
from asv_jax.analysis.clearance import Status, decide_status
from asv_jax.analysis.comparisons import Comparison, Thresholds, Verdict
from asv_jax.analysis.resolution import ResolutionStatus, find_resolution
from asv_jax.analysis.series_analysis import ChangePoint, SeriesAnalysis, analyse_series
from asv_jax.builds.spec import BuildSpec
from asv_jax.builds.timeline import split_comparison_sequences
from asv_jax.storage.records import ResultSet
from asv_jax.suites.series import Series, Suite

Kind = Literal["changed output", "failure", "regression", "cliff", "improvement", "unconfirmed", "noisy"]
KIND_BY_VERDICT: dict[str, Kind] = {
    "newly_failing": "failure",
    "worse": "regression",
    "better": "improvement",
    "unconfirmed": "unconfirmed",
    "disconnected": "unconfirmed",
    "incomplete": "unconfirmed",
    "noisy": "noisy",
}
REGRESSION_KINDS = ("changed output", "failure", "regression")
KINDS_BY_SEVERITY = [*REGRESSION_KINDS, "cliff", "improvement", "unconfirmed", "noisy"]
DISCONNECTED_REASON = "not measured together"
OTHER_LIBRARY_WEIGHT = 0.3  # a change that is not JAX's matters less here


@dataclass(frozen=True)
class Finding:
    kind: Kind
    series: Series
    machine: str
    environment: str
    device: str
    before: BuildSpec | None
    after: BuildSpec
    comparison: Comparison
    values: tuple[float | None, float | None]  # the estimates before and after; for a cliff, the reference's first
    introduced: BuildSpec  # the release that introduced most of the change
    newest: BuildSpec  # the last release on which the series was attempted
    last_good: BuildSpec | None = None  # the recorded release before `introduced`
    status: ResolutionStatus = ""
    fixed_in: BuildSpec | None = None
    eased_in: BuildSpec | None = None  # where it partly recovered, or a cliff was masked
    last_bad: BuildSpec | None = None  # the recorded release before either of those
    remaining: Comparison | None = None  # the newest release against the baseline; for a cliff, its last ratio
    is_resolution_measured: bool = True  # false if `status` is inferred from confirmed changes alone
    may_contain_large_regression: bool = False  # for an inconclusive comparison
    is_gradual: bool = False
    is_of_output: bool = False
    wrong_release: BuildSpec | None = None  # for a changed output, the side that a reference run shows to be wrong
    reason: str = ""
    reference_case: Series | None = None
    changed_packages: dict[str, tuple[str, str]] = field(default_factory=dict)  # packages that changed with it

    @property
    def is_open(self) -> bool:
        return self.status in ("open", "partly recovered")

    @property
    def is_fix(self) -> bool:
        """Whether it ends a failure or a wrong output that has no finding of its own."""
        return self.comparison.verdict == "newly_passing"

    def is_fixed_by(self, release: BuildSpec) -> bool:
        return self.fixed_in is not None and not release < self.fixed_in

    def affects_release(self, release: BuildSpec) -> bool:
        """Return whether this regression or failure was introduced by `release` and not yet fixed in it."""
        return self.kind in REGRESSION_KINDS and not release < self.after and not self.is_fixed_by(release)

    @property
    def current_comparison(self) -> Comparison:
        """`remaining` for an open finding that has it, and otherwise `comparison`."""
        return self.remaining if self.is_open and self.remaining else self.comparison

    @property
    def weight(self) -> float:
        return self.series.metric.weight * (1 if self.series.library == "jax" else OTHER_LIBRARY_WEIGHT)

    @property
    def severity(self) -> tuple[int, float]:
        """A sort key that puts the most severe finding first."""
        return KINDS_BY_SEVERITY.index(self.kind), -self.weight * abs(self.comparison.signed_log_ratio)


@dataclass(frozen=True)
class AnalysisResult:
    findings: list[Finding]
    inconclusive: list[Finding]  # noisy, unconfirmed or not measured together
    compared_count: int  # series that had a value on both sides
    superseded_series: list[Series] = field(default_factory=list)  # where a newer run superseded an older one
    is_evidence_valid: bool = True  # false where samples are unreadable, or are not of the code that was meant

    @classmethod
    def from_findings(
        cls,
        all_findings: Iterable[Finding],
        compared_count: int,
        superseded: list[Series],
        is_evidence_valid: bool = True,
    ) -> "AnalysisResult":
        ordered = sorted(all_findings, key=lambda finding: finding.severity)
        inconclusive = [finding for finding in ordered if finding.comparison.is_inconclusive]
        findings = [finding for finding in ordered if not finding.comparison.is_inconclusive]
        return cls(findings, inconclusive, compared_count, superseded, is_evidence_valid)

    @classmethod
    def merge_results(cls, results: list["AnalysisResult"]) -> "AnalysisResult":
        all_findings = (finding for result in results for finding in (*result.findings, *result.inconclusive))
        superseded = [series for result in results for series in result.superseded_series]
        compared_count = sum(result.compared_count for result in results)
        is_evidence_valid = all(result.is_evidence_valid for result in results)
        return cls.from_findings(all_findings, compared_count, superseded, is_evidence_valid)

    @property
    def status(self) -> Status:
        all_findings = *self.findings, *self.inconclusive
        listed = (finding.comparison.verdict for finding in all_findings if not finding.reference_case)
        unlisted: list[Verdict] = ["same"] if self.compared_count else []
        return decide_status([*listed, *unlisted], is_evidence_valid=self.is_evidence_valid)


class History:
    def __init__(
        self,
        suite: Suite,
        result_set: ResultSet,
        thresholds: Thresholds | None = None,
        series: list[Series] | None = None,
        releases: Iterable[BuildSpec] | None = None,
    ) -> None:
        """`series` and `releases` are filters. Excluded releases still connect the others."""
        self.suite, self.result_set, self.thresholds = suite, result_set, thresholds or Thresholds()
        self.machine, self.environment = result_set.machine, result_set.name
        self.series = list(suite.series.values()) if series is None else series
        recorded = set(result_set.releases.values())
        self.releases = sorted(recorded if releases is None else recorded.intersection(releases))
        self.build_labels = [release.label for release in self.releases]
        self._analysis_cache: dict[str, SeriesAnalysis] = {}
        self._regression_cache: dict[SeriesAnalysis, list[tuple[ChangePoint, Finding]]] = {}
        self._package_cache: dict[tuple[str, str], dict[str, tuple[str, str]]] = {}

    def get_analyses(self, requested: list[Series]) -> list[SeriesAnalysis]:
        """Return the analysis of each series in `requested`. Uncached ones are fitted in one batch, which is faster."""
        if uncached := [series for series in requested if series.name not in self._analysis_cache]:
            records = {series: self.result_set.get_records(series) for series in uncached}
            fitted = analyse_series(records, self.build_labels, self.thresholds)
            self._analysis_cache |= {series.name: analysis for series, analysis in fitted.items()}
        return [self._analysis_cache[series.name] for series in requested]

    def get_analysis(self, series: Series) -> SeriesAnalysis:
        return self._analysis_cache.get(series.name) or self.get_analyses([series])[0]

    @cached_property
    def analyses(self) -> list[SeriesAnalysis]:
        """The analyses that have an estimate or a failure."""
        recorded = self.get_analyses([series for series in self.series if self.result_set.get_records(series).by_run])
        return [analysis for analysis in recorded if analysis.builds_with_outcome]

    @cached_property
    def judged_analyses(self) -> list[SeriesAnalysis]:
        return [analysis for analysis in self.analyses if analysis.series.metric.is_judged]

    def get_changed_packages(self, before: str, after: str) -> dict[str, tuple[str, str]]:
        if (before, after) not in self._package_cache:
            old, new = self.result_set.get_packages(before), self.result_set.get_packages(after)
            changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
            self._package_cache[before, after] = {name: (old.get(name, ""), new.get(name, "")) for name in changed}
        return self._package_cache[before, after]

    def _get_release(self, build: str | None) -> BuildSpec | None:
        return self.result_set.releases[build] if build else None

    def _create_finding(
        self,
        kind: Kind,
        analysis: SeriesAnalysis,
        before: str | None,
        after: str,
        comparison: Comparison,
        **fields: Any,
    ) -> Finding:
        """`fields` are passed on to `Finding`."""
        return Finding(
            kind,
            analysis.series,
            self.machine,
            self.environment,
            analysis.device,
            before=self._get_release(before),
            after=self.result_set.releases[after],
            comparison=comparison,
            values=(analysis.get_value(before) if before else None, analysis.get_value(after)),
            introduced=self.result_set.releases[after],
            newest=self.result_set.releases[analysis.builds_with_outcome[-1]],
            last_good=self._get_release(before),
            **fields,
        )

    def _find_previous_attempt(self, analysis: SeriesAnalysis, build: str | None) -> BuildSpec | None:
        """`build` is a measured build after an attempted one, or None."""
        attempted = analysis.attempted_builds
        return self._get_release(attempted[attempted.index(build) - 1]) if build else None

    def _create_change_finding(self, analysis: SeriesAnalysis, change: ChangePoint) -> Finding:
        a, b, comparison = change.before, change.after, change.comparison
        finding = self._create_finding(
            KIND_BY_VERDICT[comparison.verdict],
            analysis,
            a,
            b,
            comparison,
            is_gradual=change.is_gradual,
            reason=DISCONNECTED_REASON if comparison.verdict == "disconnected" else analysis.get_failure_reason(b),
            may_contain_large_regression=comparison.is_inconclusive
            and analysis.may_contain_large_regression(a, b, comparison.signed_log_ratio, comparison.ci_half_width),
            changed_packages=self.get_changed_packages(a, b),
        )
        if analysis.build_indices[b] < analysis.build_indices[a]:  # a downgrade has no later releases to be fixed in
            return finding
        if finding.kind == "failure":
            later = analysis.builds[analysis.build_indices[b] + 1 :]
            first_passing = next((build for build in later if build in analysis.rounds), None)
            fixed_in, last_bad = self._get_release(first_passing), self._find_previous_attempt(analysis, first_passing)
            return replace(finding, status="fixed" if fixed_in else "open", fixed_in=fixed_in, last_bad=last_bad)
        return self._add_resolution(finding, analysis, change) if finding.kind == "regression" else finding

    def _add_resolution(self, finding: Finding, analysis: SeriesAnalysis, change: ChangePoint) -> Finding:
        resolution = find_resolution(analysis, change)
        before_recovery = self._find_previous_attempt(analysis, resolution.fixed_in or resolution.eased_in)
        finding = replace(
            finding,
            status=resolution.status,
            fixed_in=self._get_release(resolution.fixed_in),
            eased_in=self._get_release(resolution.eased_in),
            last_bad=before_recovery if resolution.has_change_point else finding.after,
            is_resolution_measured=resolution.is_connected,
        )
        if resolution.status != "partly recovered":
            return finding
        last_measured = analysis.measured_builds[-1]
        remaining = analysis.compare_builds(change.before, last_measured) if resolution.is_connected else None
        return replace(finding, remaining=remaining, newest=self.result_set.releases[last_measured])

    def create_output_finding(
        self, series: Series, a: str, b: str, reason: str, reverted_in: str | None, wrong_build: str
    ) -> Finding:
        """`wrong_build` is `a` or `b` if that build is known to be wrong. If it is `a`, this is an improvement."""
        runs = self.get_analysis(series).records.by_run.values()
        attempted = [build for build in self.build_labels if any(build in run.builds for run in runs)]
        before, after, newest = (self.result_set.releases[build] for build in (a, b, attempted[-1]))
        identity = series, self.machine, self.environment, series.device
        return Finding(
            "improvement" if wrong_build == a else "changed output",
            *identity,
            before,
            after,
            Comparison("newly_passing" if wrong_build == a else "newly_failing"),
            values=(None, None),
            introduced=after,
            newest=newest,
            last_good=before,
            status="" if wrong_build == a else "fixed" if reverted_in else "open",
            fixed_in=self._get_release(reverted_in),
            last_bad=self._get_release(attempted[attempted.index(reverted_in) - 1]) if reverted_in else None,
            reason=reason,
            changed_packages=self.get_changed_packages(a, b),
            is_of_output=True,
            wrong_release=self._get_release(wrong_build),
        )

    def find_fixed_failures(self) -> list[Finding]:
        """Return an improvement for each case that fails on the builds before its first measured one."""
        by_case: dict[str, Finding] = {}
        for analysis in self.judged_analyses:
            if analysis.measured_builds and analysis.measured_builds[0] != analysis.attempted_builds[0]:
                first = analysis.measured_builds[0]
                failing = analysis.attempted_builds[analysis.attempted_builds.index(first) - 1]
                comparison, reason = Comparison("newly_passing"), analysis.get_failure_reason(failing)
                finding = self._create_finding("improvement", analysis, failing, first, comparison, reason=reason)
                by_case.setdefault(analysis.series.case, finding)
        return list(by_case.values())

    def _find_gaps(self, analysis: SeriesAnalysis, pairs: Iterable[tuple[str, str]]) -> list[Finding]:
        gaps = ((a, b, analysis.find_gap(a, b)) for a, b in pairs) if analysis.has_gaps else ()
        incomplete = Comparison("incomplete")
        return [
            self._create_finding("unconfirmed", analysis, a, b, incomplete, reason=gap) for a, b, gap in gaps if gap
        ]

    def _find_history_gaps(self, analysis: SeriesAnalysis) -> list[Finding]:
        """Return the gaps between adjacent measured builds, and on the newest build unless its failure is reported."""
        newest = self.build_labels[-1]
        earlier = [build for build in analysis.builds_with_outcome if build != newest]
        is_reported = newest in analysis.estimates.by_build or (newest in analysis.failures and analysis.failure_onsets)
        newest_pair = [(earlier[-1], newest)] if earlier and not is_reported else []
        return self._find_gaps(analysis, [*pairwise(analysis.measured_builds), *newest_pair])

    def _create_cliff_finding(
        self, analysis: SeriesAnalysis, reference_case: Series, span: cliffs.CliffSpan, build: str
    ) -> Finding:
        """The finding has the ratio and values of `build`, which must be in `span`."""
        first, last = next(iter(span.ratios)), next(reversed(span.ratios))
        before = span.previous_build if build == first else None
        ended = self._get_release(span.next_build)
        return replace(
            self._create_finding("cliff", analysis, before, build, span.ratios[build]),
            values=(self.get_analysis(reference_case).get_value(build), analysis.get_value(build)),
            reference_case=reference_case,
            introduced=self.result_set.releases[first],
            last_good=self._get_release(span.previous_build),
            last_bad=self.result_set.releases[last],
            remaining=span.ratios[last] if last != build else None,
            status="masked" if span.is_masked else "fixed" if ended else "open",
            fixed_in=None if span.is_masked else ended,
            eased_in=ended if span.is_masked else None,
        )

    def find_cliff_spans(self, analysis: SeriesAnalysis) -> Iterator[tuple[Series, cliffs.CliffSpan]]:
        for reference_case in self.suite.get_reference_cases(analysis.series):
            if self.result_set.get_records(reference_case).by_run:
                spans = cliffs.find_spans(analysis, self.get_analysis(reference_case))
                yield from ((reference_case, span) for span in spans if span.is_confirmed)

    @cached_property
    def comparison_sequences(self) -> list["History"]:
        """`[self]`, unless there are variations, each of which is compared only with its plain build."""
        parts = split_comparison_sequences(self.releases)
        narrowed = (History(self.suite, self.result_set, self.thresholds, self.series, part) for part in parts)
        return list(narrowed) if len(parts) > 1 and len(self.releases) > 2 else [self]

    def analyse_history(self) -> AnalysisResult:
        if len(self.comparison_sequences) > 1:
            main, *others = (sequence.analyse_history() for sequence in self.comparison_sequences)
            without_cliffs = [
                replace(result, findings=[f for f in result.findings if f.kind != "cliff"]) for result in others
            ]
            compared_count = max(result.compared_count for result in (main, *others))
            return replace(AnalysisResult.merge_results([main, *without_cliffs]), compared_count=compared_count)
        findings = []
        for analysis in self.judged_analyses:
            changes = analysis.failure_change_points + analysis.change_points + analysis.find_inconclusive_comparisons()
            findings += [self._create_change_finding(analysis, change) for change in changes]
            for reference_case, span in self.find_cliff_spans(analysis):
                findings.append(self._create_cliff_finding(analysis, reference_case, span, next(iter(span.ratios))))
            findings += self._find_history_gaps(analysis)
        compared_count = sum(len(analysis.measured_builds) > 1 for analysis in self.judged_analyses)
        superseded = [analysis.series for analysis in self.judged_analyses if analysis.superseded_pairs]
        return AnalysisResult.from_findings(
            _deduplicate_failures(findings), compared_count, superseded, not self.result_set.is_damaged
        )

    def find_intermediate_regressions(self, analysis: SeriesAnalysis, a: str, b: str) -> list[Finding]:
        """For an inconclusive pair, return the regressions confirmed between `a` and `b` that still affect `b`."""
        if a not in analysis.rounds or b not in analysis.rounds:
            return []
        equivalence_margin = analysis.get_equivalence_margin(a, b)
        if analysis.sum_confirmed_changes(a, b) < equivalence_margin:
            return []
        verdict, log_ratio, _ = analysis.get_verdict(a, b)
        if verdict != "disconnected" and log_ratio < equivalence_margin:
            return []
        if analysis not in self._regression_cache:
            worse = (change for change in analysis.change_points if change.comparison.verdict == "worse")
            self._regression_cache[analysis] = [
                (change, self._create_change_finding(analysis, change)) for change in worse
            ]
        indices = analysis.build_indices
        return [
            finding
            for change, finding in self._regression_cache[analysis]
            if indices[a] <= indices[change.before] and indices[change.after] <= indices[b]
            if not finding.fixed_in or indices[b] < indices[finding.fixed_in.label]
        ]

    def _create_upgrade_findings(
        self, analysis: SeriesAnalysis, a: str, b: str, comparison: Comparison
    ) -> list[Finding]:
        if comparison.is_inconclusive and (regressions := self.find_intermediate_regressions(analysis, a, b)):
            return regressions
        finding = self._create_change_finding(analysis, ChangePoint(a, b, comparison))
        indices = analysis.build_indices
        matching = [
            change
            for change in reversed(analysis.change_points + analysis.failure_change_points)
            if change.comparison.verdict == comparison.verdict and indices[a] < indices[change.after] <= indices[b]
        ]
        largest = max(matching, key=lambda change: abs(change.comparison.signed_log_ratio), default=None)
        if largest is None or indices[largest.before] < indices[a]:
            return [replace(finding, is_gradual=any(change.is_gradual for change in matching))]
        last_good, introduced = self.result_set.releases[largest.before], self.result_set.releases[largest.after]
        return [replace(finding, introduced=introduced, last_good=last_good, is_gradual=largest.is_gradual)]

    def analyse_upgrade(self, old: BuildSpec, new: BuildSpec) -> AnalysisResult:
        """Return the changes from `old` to `new`, and the cliffs that `new` has."""
        a, b = old.label, new.label
        if len(self.comparison_sequences) > 1:
            narrowed = History(self.suite, self.result_set, self.thresholds, self.series, [old, new])
            return narrowed.analyse_upgrade(old, new)
        findings, superseded, compared_count = [], [], 0
        for analysis in self.judged_analyses:
            comparison = analysis.compare_builds(a, b)
            compared_count += comparison.verdict not in ("unknown", "failing")
            if any(a in pair or b in pair for pair in analysis.superseded_pairs):
                superseded.append(analysis.series)
            if comparison.verdict in KIND_BY_VERDICT:
                findings += self._create_upgrade_findings(analysis, a, b, comparison)
            if a != b and a in analysis.build_indices and b in analysis.build_indices:
                findings += self._find_gaps(analysis, [(a, b)])
            for reference_case, span in self.find_cliff_spans(analysis):
                if b in span.ratios and span.ratios[b].verdict == "worse":
                    findings.append(replace(self._create_cliff_finding(analysis, reference_case, span, b), before=None))
        return AnalysisResult.from_findings(
            _deduplicate_failures(findings), compared_count, superseded, not self.result_set.is_damaged
        )


def _deduplicate_failures(findings: list[Finding]) -> list[Finding]:
    """Keep one failure per case and release. A case's metrics share a process, so they fail together."""
    shared = [finding for finding in findings if finding.comparison.verdict in ("newly_failing", "incomplete")]
    shared.sort(key=lambda finding: finding.series.method == "time_run")
    kept = {(finding.series.case, finding.after, finding.kind): finding for finding in shared}
    return [*kept.values(), *(f for f in findings if f.comparison.verdict not in ("newly_failing", "incomplete"))]
