"""Performance cliffs: cases that are far slower than a declared reference case on the same build."""

from dataclasses import dataclass
from math import exp, log, sqrt

from asv_jax.analysis.comparisons import INSTALLATION_BIAS, MAX_FAMILY_SIZE, Comparison, Verdict
from asv_jax.analysis.series_analysis import SeriesAnalysis
from asv_jax.stats.grouped import GroupedValues
from asv_jax.stats.significance import is_shift_significant
from asv_jax.stats.student import compute_t_quantile

CLIFF_START_RATIO = 3.0
CLIFF_END_RATIO = 2.0  # hysteresis, so that a ratio near `CLIFF_START_RATIO` gives one finding
MIN_DIFFERENCE_SECONDS = 1e-4
# Noise never reaches this ratio in this many rounds, so such a cliff needs no test. Its rounds are expensive.
EXTREME_RATIO, MIN_EXTREME_ROUNDS = 10.0, 4


@dataclass(frozen=True)
class CliffSpan:
    """Consecutive builds that have the same cliff."""

    ratios: dict[str, Comparison]
    previous_build: str | None
    next_build: str | None
    pairs: list[tuple[float, float]]  # the log times of the reference case and the slow case, per shared round
    is_confirmed: bool
    is_masked: bool  # it ended because the reference case got slower


def _get_log_pairs(slow: SeriesAnalysis, fast: SeriesAnalysis, build: str) -> list[tuple[float, float]]:
    slow_rounds, fast_rounds = slow.rounds.get(build, {}), fast.rounds.get(build, {})
    shared_keys = (key for key in slow_rounds if key in fast_rounds)
    shared = ((fast.scale.to_value(fast_rounds[key]), slow.scale.to_value(slow_rounds[key])) for key in shared_keys)
    return [(log(low), log(high)) for low, high in shared if min(low, high) > 0]


def compute_ratios(slow: SeriesAnalysis, fast: SeriesAnalysis) -> dict[str, Comparison]:
    """Return `slow` over `fast` for each build on which they share a round. The verdict is "worse" for a cliff."""
    differences = {}
    for build in slow.measured_builds:
        if slow.get_value(build) and fast.get_value(build) and (pairs := _get_log_pairs(slow, fast, build)):
            differences[build] = [high - low for low, high in pairs]
    if not differences:
        return {}
    by_build = GroupedValues.from_lists(list(differences.values()))
    variances = by_build.compute_moderated_variances(2 * slow.series.metric.prior_sigma**2) / by_build.sizes
    medians, ratios = by_build.compute_medians().tolist(), {}
    for build, median, variance in zip(differences, medians, variances.tolist(), strict=True):
        fast_value, slow_value = fast.estimates.by_build[build].value, slow.estimates.by_build[build].value
        ratios[build] = _create_comparison(fast_value, slow_value, median, variance, len(differences[build]))
    return ratios


def _create_comparison(
    fast_value: float, slow_value: float, difference: float, variance: float, round_count: int
) -> Comparison:
    """`difference` is the median log difference over the shared rounds, and `variance` is its variance."""
    half_width, ratio = compute_t_quantile(2 + round_count, 0.05) * sqrt(variance), slow_value / fast_value
    is_cliff = min(ratio, exp(difference)) >= CLIFF_START_RATIO and slow_value - fast_value >= MIN_DIFFERENCE_SECONDS
    verdict: Verdict = "worse" if is_cliff else "same"
    lower, upper = (ratio / exp(half_width), ratio * exp(half_width)) if round_count > 1 else (None, None)
    return Comparison(verdict, ratio, lower, upper, log(ratio), half_width, round_count)


def _is_extreme(pairs: list[tuple[float, float]]) -> bool:
    """Return whether the slow case's minimum is at least `EXTREME_RATIO` times the reference case's maximum."""
    if len(pairs) < MIN_EXTREME_ROUNDS:
        return False
    return min(high for _, high in pairs) - max(low for low, _ in pairs) >= log(EXTREME_RATIO)


def _create_span(
    slow: SeriesAnalysis, fast: SeriesAnalysis, ratios: dict[str, Comparison], before: str | None, after: str | None
) -> CliffSpan:
    pairs = [pair for build in ratios for pair in _get_log_pairs(slow, fast, build)]
    # A screening run has no shared rounds to test, and required only that the two cases' samples be well separated.
    is_screened = any(
        samples.run.is_screening and not ratios.keys().isdisjoint(samples.by_round) for samples in slow.runs
    )
    is_confirmed = is_screened or _is_extreme(pairs) or is_shift_significant(pairs, MAX_FAMILY_SIZE, INSTALLATION_BIAS)
    last = list(ratios)[-1]
    is_masked = False
    if after:
        slow_case_gain = log(slow.estimates.by_build[last].value / slow.estimates.by_build[after].value)
        is_masked = slow_case_gain < log(fast.estimates.by_build[after].value / fast.estimates.by_build[last].value)
    return CliffSpan(ratios, before, after, pairs, is_confirmed, is_masked)


def find_spans(slow: SeriesAnalysis, fast: SeriesAnalysis) -> list[CliffSpan]:
    """The rounds of all builds in a span are tested together, so a long span needs no additional rounds."""
    spans = []
    span_ratios: dict[str, Comparison] = {}
    previous_build = None
    for build, comparison in compute_ratios(slow, fast).items():
        if comparison.verdict == "worse" or (span_ratios and comparison.signed_log_ratio >= log(CLIFF_END_RATIO)):
            span_ratios[build] = comparison
            continue
        if span_ratios:
            spans.append(_create_span(slow, fast, span_ratios, previous_build, build))
        span_ratios, previous_build = {}, build
    if span_ratios:
        spans.append(_create_span(slow, fast, span_ratios, previous_build, None))
    return spans
