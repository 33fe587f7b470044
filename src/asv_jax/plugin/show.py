"""`asv show`."""

import tempfile
from pathlib import Path
from typing import Any

from asv.commands.show import Show

from asv_jax.analysis import machine_selection
from asv_jax.errors import UserError
from asv_jax.plugin import result_files
from asv_jax.plugin.environment import is_selected
from asv_jax.storage.store import ResultStore


def show_results(conf: Any, args: Any) -> None:
    """Print asv's output, plus release names and the failure reasons that its format cannot hold."""
    store = ResultStore(Path(conf.results_dir))
    recorded = machine_selection.load_histories(store, args.machine)
    histories = [history for history in recorded if is_selected(conf, args.env_spec, history.environment)]
    release = store.load_catalogue().find_release(args.commit) if args.commit else None
    if release is None and not args.durations:
        for history in histories:
            print(f"Machine    : {history.machine}\nEnvironment: {history.environment}\n")
            print("".join(f"    {release.hash[:8]}  {release.name}\n" for release in history.releases))
        return
    histories = [history for history in histories if release is None or release in history.releases]
    if release and not histories:
        raise UserError(f"There are no results for {release.name}. Record them with `asv run {release.name}`.")
    with tempfile.TemporaryDirectory() as conf.results_dir:
        result_files.export_results(store, histories, Path(conf.results_dir))
        Show.run(conf, args.commit, args.bench, args.machine, args.env_spec, args.details, args.durations)
    for history in histories if release else []:
        assert release
        results = {
            analysis.series.case: analysis.get_result(release.label)
            for analysis in history.get_analyses(store.suite.select_series(args.bench))
        }
        for case, result in results.items():
            if result.reason and (result.state != "skipped" or args.details):
                print(f"{case} [{history.machine}/{history.environment}] {result.state}: {result.reason}")
