"""`asv publish`: asv's site and the dashboard, installed only after both are complete."""

import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from asv_jax.analysis.history import History
from asv_jax.plugin import classic, result_files
from asv_jax.plugin.config import get_thresholds
from asv_jax.reporting.dashboard import notes, site, site_installer
from asv_jax.reporting.dashboard.model import Site
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Suite


def _read_conditions(store: ResultStore) -> dict[str, str]:
    """Return the text of each machine's conditions.txt, which describes how it was measured."""
    files = store.directory.glob("*/conditions.txt")
    return {file.parent.name: file.read_text(encoding="utf-8-sig", errors="replace") for file in files}


def publish_site(conf: Any, args: Any) -> None:
    target = Path(args.html_dir or conf.html_dir).resolve()
    store = ResultStore(Path(conf.results_dir))
    catalogue = store.load_catalogue()
    releases = set(catalogue.select_releases(args.range)) if args.range else store.list_releases()
    site_notes = notes.read_notes(Path(notes.NOTES_FILE_NAME), catalogue)

    def load_histories(suite: Suite) -> list[History]:
        histories = (
            History(suite, result_set, get_thresholds(conf), releases=releases)
            for result_set in store.result_sets.values()
        )
        return [history for history in histories if history.analyses]

    def create_site(histories: list[History]) -> Site:
        results = {history: history.analyse_history() for history in histories}
        return Site(results, store.machines, site_notes, catalogue)

    histories = load_histories(store.suite)
    if histories:
        all_series = [*store.suite.series.values(), *store.descriptions.archived.series.values()]
        notes.warn_about_unmatched(site_notes, all_series)

    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".", suffix=".tmp") as scratch:
        staging_directory, export = Path(scratch, "staging"), partial(result_files.export_results, store, histories)
        staging_directory.mkdir()
        classic_site = classic.write_site_in_background(conf, export, staging_directory, args.range)
        with classic_site if histories else nullcontext():
            model = create_site(histories)
            archived_model = create_site(load_histories(store.descriptions.archived))
            site.write_site(model, archived_model, _read_conditions(store), staging_directory)
        site_installer.install_site(staging_directory, target)
    print(f"Published {len(model.releases)} releases. Open {target / 'index.html'}, or run `asv preview`.")
