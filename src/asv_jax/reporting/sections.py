"""Which findings a report shows, and under which headings."""

from dataclasses import dataclass
from itertools import chain, zip_longest

from asv_jax.analysis import events
from asv_jax.analysis.events import Event
from asv_jax.analysis.history import REGRESSION_KINDS, Finding
from asv_jax.reporting import formatting

MAX_ROW_COUNT = 40  # in a brief report, so that the whole report fits in 60 lines
OPEN_ROW_COUNT = 16  # reserved for open events in a history, which also get the rows that other events do not use
IMPROVEMENT_ROW_COUNT = 8  # reserved for an upgrade's improvements, however many regressions it has
MAX_CLIFF_ROW_COUNT = 4


@dataclass(frozen=True)
class Section:
    heading: str
    rows: list[Event]
    shows_release: bool = True  # whether each row names the release that introduced it


def create_full_sections(findings: list[Finding]) -> list[Section]:
    """Group `findings` by introducing release, in version order. Cliffs compare no two releases, so they come last."""
    by_heading: dict[str, list[Event]] = {}
    for finding in sorted(findings, key=lambda finding: (bool(finding.reference_case), finding.introduced)):
        heading = "Cliffs" if finding.reference_case else formatting.format_release_range(finding)
        by_heading.setdefault(heading[0].upper() + heading[1:], []).append(Event([finding]))
    return [Section(heading, rows, shows_release=False) for heading, rows in by_heading.items()]


def _select_main_events(candidates: list[Event], row_count: int) -> list[Event]:
    """Select `row_count` events round-robin across releases, most important first. Return them in version order."""
    by_release: dict[object, list[Event]] = {}
    for event in sorted(candidates, key=lambda event: event.main_finding.kind not in REGRESSION_KINDS):
        by_release.setdefault(event.main_finding.introduced, []).append(event)
    interleaved = filter(None, chain.from_iterable(zip_longest(*by_release.values())))
    return sorted(list(interleaved)[:row_count], key=lambda event: event.main_finding.introduced)


def _create_upgrade_sections(changes: list[Event], row_count: int) -> list[Section]:
    worse = [event for event in changes if event.main_finding.kind in REGRESSION_KINDS]
    worse.sort(key=lambda event: event.main_finding.severity)
    better = [event for event in changes if event.main_finding.kind not in REGRESSION_KINDS]
    worse = worse[: row_count - min(len(better), IMPROVEMENT_ROW_COUNT)]
    return [Section("Worse, worst first", worse), Section("Better", better[: row_count - len(worse)])]


def _create_history_sections(changes: list[Event], row_count: int, newest: str) -> list[Section]:
    open_events = [event for event in changes if event.main_finding.is_open]
    others = [event for event in changes if not event.main_finding.is_open]
    open_events = open_events[: max(OPEN_ROW_COUNT, row_count - len(others))]
    return [
        Section(f"Open in {newest}, worst first", open_events),
        Section("Other main events, by release", _select_main_events(others, row_count - len(open_events))),
    ]


def create_brief_sections(findings: list[Finding], newest: str, is_upgrade: bool) -> list[Section]:
    grouped = events.group_findings(findings, events.get_cause_key)
    cliffs = [event for event in grouped if event.main_finding.reference_case]
    cliffs = [event for event in cliffs if is_upgrade or event.main_finding.is_open][:MAX_CLIFF_ROW_COUNT]
    changes = [event for event in grouped if not event.main_finding.reference_case]
    if is_upgrade:
        sections = _create_upgrade_sections(changes, MAX_ROW_COUNT - len(cliffs))
    else:
        sections = _create_history_sections(changes, MAX_ROW_COUNT - len(cliffs), newest)
    return [section for section in (*sections, Section(f"Cliffs in {newest}", cliffs, False)) if section.rows]
