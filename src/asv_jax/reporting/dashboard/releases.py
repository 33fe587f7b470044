"""The data model of a release's page."""

from functools import cached_property

from asv_jax.analysis.clearance import Status
from asv_jax.analysis.comparisons import Comparison
from asv_jax.analysis.events import Event, compute_importance
from asv_jax.analysis.history import REGRESSION_KINDS, Finding
from asv_jax.builds.spec import BuildSpec
from asv_jax.reporting import formatting
from asv_jax.reporting.dashboard.model import Site

ALWAYS_LISTED_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "numba")


class ReleasePage:
    def __init__(self, site: Site, release: BuildSpec) -> None:
        self.site, self.release = site, release
        self.older = max((other for other in site.releases if other < release), default=None)
        self.newer = min((other for other in site.releases if release < other), default=None)
        self._history = next(history for history in site.histories if release in history.releases)
        self.baseline = max((other for other in self._history.releases if other < release), default=None)

        self._changes = [event for event in site.events if not event.main_finding.reference_case]
        ending_here = (event for event in self._changes if event.main_finding.after == release)
        self._introduced_events = [event for event in ending_here if formatting.has_exact_release(event.main_finding)]
        self.worse = [event for event in self._introduced_events if event.main_finding.kind in REGRESSION_KINDS]
        self.better = [event for event in self._introduced_events if event.main_finding.kind == "improvement"]

    @property
    def status(self) -> Status:
        """The status of an upgrade from `baseline` to this release."""
        return self._history.analyse_upgrade(self.baseline or self.release, self.release).status

    @cached_property
    def inherited(self) -> list[tuple[Event, Finding, Comparison]]:
        """Harmful events from earlier or unknown releases, each with its worst finding in this one. Worst first."""
        others = (
            event
            for event in self.site.events
            if event.main_finding.affects_release(self.release) and event not in self._introduced_events
        )
        entries = [
            (event, *worst) for event in others if (worst := self.site.find_worst_in_release(event, self.release))
        ]
        return sorted(entries, key=lambda entry: -compute_importance(entry[1], entry[2]))

    @property
    def fixed(self) -> list[Event]:
        fixed = (event for event in self._changes if event.main_finding.fixed_in == self.release)
        return [event for event in fixed if formatting.format_fix_release(event.main_finding).startswith("in ")]

    @cached_property
    def inconclusive(self) -> list[Finding]:
        """The inconclusive comparisons that end at this release, excluding disconnected ones."""
        connected = (finding for finding in self.site.inconclusive if finding.comparison.verdict != "disconnected")
        return [finding for finding in connected if finding.after.label == self.release.label]

    @cached_property
    def disconnected_count(self) -> int:
        disconnected = (finding for finding in self.site.inconclusive if finding.comparison.verdict == "disconnected")
        ranges = ((finding.before, finding.after) for finding in disconnected)
        return sum(1 for before, after in ranges if before and before < self.release and not after < self.release)

    @property
    def packages(self) -> list[tuple[str, str, str]]:
        """The name, installed version and version change of each listed package."""
        version, baseline = self.release.label, self.baseline
        changed_packages = self._history.get_changed_packages(baseline.label, version) if baseline else {}
        changes = {name: f"from {old}" if old else "new" for name, (old, _) in changed_packages.items()}
        return [
            (name, installed, changes.get(name, "none" if baseline else ""))
            for name, installed in self._history.result_set.get_packages(version).items()
            if name in changed_packages or name in ALWAYS_LISTED_PACKAGES
        ]
