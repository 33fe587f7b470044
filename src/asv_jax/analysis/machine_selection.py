"""Selects the machine whose results a report uses."""

from collections.abc import Iterable

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.analysis.history import History
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Series, Suite


def _select_suite_and_series(store: ResultStore, patterns: list[str]) -> tuple[Suite, list[Series]]:
    """Match `patterns` in the current suite, or in the archived suite if only that has matching results."""
    for suite in (store.suite, store.descriptions.archived):
        series = suite.find_matching(pattern.strip() for pattern in patterns)
        if any(result_set.get_records(item).by_run for result_set in store.result_sets.values() for item in series):
            return suite, series
    return store.suite, store.suite.select_series(patterns)


def _matches_machine(name: str, requested: str | None) -> bool:
    return requested is None or name.lower() == requested.strip().lower()


def load_histories(
    store: ResultStore,
    machine: str | None = None,
    thresholds: Thresholds | None = None,
    patterns: list[str] | None = None,
) -> list[History]:
    suite, series = _select_suite_and_series(store, patterns) if patterns and store.result_sets else (store.suite, None)
    histories = [
        History(suite, result_set, thresholds, series)
        for _, result_set in sorted(store.result_sets.items())
        if result_set.releases
    ]
    if not histories:
        raise UserError(f"There are no results in {store.directory}. Record some with `asv run`.")
    selected = [history for history in histories if _matches_machine(history.machine, machine)]
    if not selected:
        names = ", ".join(sorted({history.machine for history in histories}))
        raise UserError(f"There are no results for a machine {machine!r}. Recorded machines: {names}.")
    return selected


def load_variant_histories(
    store: ResultStore,
    a: BuildSpec,
    b: BuildSpec,
    machine: str | None,
    thresholds: Thresholds,
    patterns: list[str] | None = None,
) -> list[History]:
    """Return, for each machine and environment, the last timeline on which both `a` and `b` were measured."""
    latest = {
        (result_set.machine, result_set.name): result_set
        for result_set in store.variant_results.values()
        if {a.label, b.label} <= result_set.releases.keys() and _matches_machine(result_set.machine, machine)
    }
    histories = []
    for result_set in latest.values():
        suite = store.descriptions.get_variant_suite(result_set)
        histories.append(History(suite, result_set, thresholds, suite.select_series(patterns) if patterns else None))
    return histories


def create_disconnected_error(a: BuildSpec, b: BuildSpec, arguments: str) -> UserError:
    return UserError(
        f"{a.name} and {b.name} were not measured together. `asv continuous {arguments}` measures and compares them."
    )


def find_common_cases(history: History, a: BuildSpec, b: BuildSpec) -> set[str]:
    """Return the cases that were attempted on both releases."""
    builds = {a.label, b.label}
    if not builds.issubset(history.build_labels):
        return set()
    get_records = history.result_set.get_records
    return {series.case for series in history.series if builds <= get_records(series).list_attempted_builds()}


def select_for_history(candidates: list[History], local_machine: str) -> list[History]:
    """Return `local_machine`'s histories if it has several releases, or else those of the largest result set."""
    ranked = sorted(
        candidates,
        key=lambda h: (h.machine == local_machine and len(h.releases) > 1, h.result_set.coverage),
        reverse=True,
    )
    best = next((history for history in ranked if history.analyses), ranked[0])  # the first may lack the cases
    return [history for history in candidates if history.machine == best.machine]


def select_for_advice(candidates: list[History], current: BuildSpec, local_machine: str) -> History:
    """Return the longest history with `current`, preferring later releases and then `local_machine`."""
    matching = [h for h in candidates if any(current.label in (*item.rounds, *item.failures) for item in h.analyses)]
    if not matching:
        raise UserError(f"These cases have no results for {current.name}. Record them with `asv run {current.name}..`.")
    preferred = [history for history in matching if current < history.releases[-1]] or matching
    return max(select_for_history(preferred, local_machine), key=lambda history: len(history.releases))


def select_for_upgrade(candidates: list[History], a: BuildSpec, b: BuildSpec, local_machine: str) -> list[History]:
    """Return `local_machine`'s histories if it has both releases, or else those with most cases times releases.

    The other releases count too, since they show where a change was introduced and where it was fixed.
    """
    case_counts = {history: len(find_common_cases(history, a, b)) for history in candidates}
    best = max(
        candidates, key=lambda h: (h.machine == local_machine and case_counts[h] > 0, case_counts[h] * len(h.releases))
    )
    if not case_counts[best]:
        missing = [r.name for r in (a, b) if all(r not in history.releases for history in candidates)]
        problem = (
            f"There are no results for {' or '.join(missing)}" if missing else "No machine has current results for both"
        )
        raise UserError(f'{problem}. Record them with `asv run "{a.name} {b.name}"`.')
    return [history for history in candidates if history.machine == best.machine and case_counts[history]]


def find_cases_on_other_machines(
    others: Iterable[History], covered: set[str], a: BuildSpec, b: BuildSpec
) -> dict[str, set[str]]:
    """Return, by machine, the cases outside `covered` that were attempted on both releases."""
    extra_cases: dict[str, set[str]] = {}
    for history in others:
        extra_cases.setdefault(history.machine, set()).update(find_common_cases(history, a, b) - covered)
    return {machine: cases for machine, cases in extra_cases.items() if cases}
