"""The options of a run that affect sampling, and what they imply for each case."""

import os
import sys
from dataclasses import dataclass, field, replace
from typing import Any, Self

from asv_jax.suites.series import Series
from asv_jax.system import environment_variables

FULL_SUITE_VARIABLE = "ASV_JAX_FULL"
LARGE_CASE_TIMEOUT_FACTOR = 10


def _is_full_suite_enabled() -> bool:
    return os.environ.get(FULL_SUITE_VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")


def _read_effort() -> float:
    return environment_variables.read_number(
        "ASV_JAX_EFFORT", 1, "how many times longer to work at open verdicts, such as 3", minimum=1
    )


@dataclass(frozen=True)
class SamplingSettings:
    quick: bool = False
    full: bool = field(default_factory=_is_full_suite_enabled)
    effort: float = field(default_factory=_read_effort)
    fork: bool = sys.platform == "linux"  # macOS's system libraries do not survive a fork
    timeout_seconds: float = 60
    attributes: dict[str, Any] = field(default_factory=dict)  # asv's -a
    show_output: bool = False

    def adapt_to_selection(self, patterns: list[str] | None, series: list[Series]) -> Self:
        """Enable the full suite if `patterns` select only its cases, as the commands on the dashboard do."""
        only_large = patterns and not any(one.is_default for one in series)
        return replace(self, full=True) if only_large else self

    def is_selected(self, series: Series) -> bool:
        return self.full or series.is_default

    def get_timeout(self, series: Series) -> float:
        seconds = self.attributes.get("timeout") or series.benchmark.get("timeout") or self.timeout_seconds
        return float(seconds) * (LARGE_CASE_TIMEOUT_FACTOR if series.case_metadata.get("large") else 1)
