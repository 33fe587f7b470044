"""Precomputes the advice text for every release and user kind, so that the overview only looks it up."""

from datetime import timedelta
from typing import Any

from asv_jax.analysis import advice
from asv_jax.analysis.advice import Advice
from asv_jax.reporting import advice as advice_view
from asv_jax.reporting.dashboard.model import Site


def serialize_advices(advice_by_machine: dict[str, dict[str, list[Advice]]]) -> dict[str, Any]:
    """Serialize advice, given by machine label and user kind. Table cells are indices into "texts"."""
    texts: dict[str, int] = {}

    def intern_texts(row: list[str]) -> list[int]:
        return [texts.setdefault(text, len(texts)) for text in row]

    def serialize_entry(entry: Advice) -> dict[str, Any]:
        best = entry.best_upgrade and entry.best_upgrade.release.label
        rows = [intern_texts(advice_view.format_row(entry, candidate)) for candidate in entry.candidates]
        return {
            "own": entry.current_release.label,
            "best": best,
            "said": [advice_view.format_recommendation(entry), *advice_view.format_reasons(entry)],
            "rows": rows,
        }

    machines = {
        machine: {kind: list(map(serialize_entry, advices)) for kind, advices in by_kind.items()}
        for machine, by_kind in advice_by_machine.items()
    }
    return {"columns": advice_view.COLUMNS, "places": machines, "texts": list(texts)}


def compute_site_advice(site: Site) -> dict[str, dict[str, list[Advice]]]:
    advice_by_machine = {}
    for history in (history for history in site.histories if len(history.releases) > 1):
        others = [other for other in site.histories if other.machine != history.machine]
        kinds = sorted({"", *(analysis.series.user_kind for analysis in history.judged_analyses)})
        by_kind = {kind: advices for kind in kinds if (advices := list(advice.iterate_advice(history, kind, others)))}
        if "" in by_kind:
            advice_by_machine[site.get_machine_label(history)] = by_kind
    return advice_by_machine


def select_default_advice(advice_by_machine: dict[str, dict[str, list[Advice]]]) -> Advice | None:
    """Return the advice that the page shows first: that for the oldest release of the last year."""
    advices = next((by_kind[""] for by_kind in advice_by_machine.values()), [])
    for entry in advices[:-1]:
        if advices[-1].current_release.published_at - entry.current_release.published_at <= timedelta(days=365):
            return entry
    return next(iter(advices), None)
