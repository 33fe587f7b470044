"""Decides whether a set of verdicts passes. Every exit status, summary and page gets that from `decide_status`."""

from collections.abc import Iterable
from enum import IntEnum

from asv_jax.analysis.comparisons import Verdict

REGRESSION_VERDICTS = frozenset({"worse", "newly_failing"})
PASSING_VERDICTS = frozenset({"same", "better", "newly_passing"})
# A case that the earlier build did not run cannot have regressed. Every other verdict is inconclusive.
IRRELEVANT_VERDICT = "unknown"


class Status(IntEnum):
    """The values are the commands' exit statuses."""

    CLEAR = 0
    REGRESSION = 1
    INCONCLUSIVE = 3


def decide_status(verdicts: Iterable[Verdict], *, is_evidence_valid: bool = True) -> Status:
    """`CLEAR` requires at least one comparison, a passing verdict on each, and valid samples of the intended code."""
    distinct = set(verdicts) - {IRRELEVANT_VERDICT}
    if distinct & REGRESSION_VERDICTS:
        return Status.REGRESSION
    is_decided = bool(distinct) and distinct <= PASSING_VERDICTS
    return Status.CLEAR if is_decided and is_evidence_valid else Status.INCONCLUSIVE
