"""How `asv-jax report` scales with the number of runs, as a nightly job adds them."""

import json
from pathlib import Path

from asv_jax.storage import rewriting, run_file
from asv_jax.storage.store import RUNS_DIRECTORY_NAME, ResultStore
from bench.harness import ROOT, create_tracker, print_result, time_command

RELEASES = {"0.4.30", "0.5.0", "0.12.2"}  # the default ones
RUN_COUNT = 365


def read_nightly_run() -> tuple[ResultStore, str, list[run_file.Line]]:
    """Return the record, its largest machine, and that machine's largest run file narrowed to `RELEASES`."""
    store = ResultStore(ROOT / "machines")
    result_set = max(store.result_sets.values(), key=lambda result_set: result_set.coverage)
    path = max(
        (store.directory / result_set.machine / RUNS_DIRECTORY_NAME).iterdir(), key=lambda path: path.stat().st_size
    )
    removed = {(build, name) for build in result_set.releases.keys() - RELEASES for name in store.suite.benchmarks}
    lines = map(json.loads, path.read_text().splitlines())
    return (
        store,
        result_set.machine,
        rewriting.prune_lines([kept for line in lines for kept in rewriting.remove_from_line(line, removed)]),
    )


def time_report(directory: Path, run_count: int) -> float:
    store, machine, (header, *lines) = read_nightly_run()
    results = create_tracker(directory, ROOT / "benchmarks") / "machines"
    store.suite.save_to(results)
    ResultStore(results).register_machine(store.machines[machine])
    (results / machine / RUNS_DIRECTORY_NAME).mkdir()
    body = "".join(map(run_file.serialize_line, lines))
    for index in range(run_count):
        run = f"{header['run']}{index:04}"
        (results / machine / RUNS_DIRECTORY_NAME / f"{run}{run_file.RUN_FILE_SUFFIX}").write_text(
            run_file.serialize_line(header | {"run": run}) + body
        )
    return time_command(directory, "asv-jax", "report", exit_codes=(1,))


def measure_scaling(scratch_directory: Path) -> list[bool]:
    few_seconds, many_seconds = (
        time_report(scratch_directory / f"runs{count}", count) for count in (RUN_COUNT // 10, RUN_COUNT)
    )
    growth = many_seconds / few_seconds
    return [
        print_result(
            f"asv-jax report on {RUN_COUNT} runs of three releases",
            f"{many_seconds:.1f} s",
            "under 15 s",
            many_seconds < 15,
        ),
        print_result("The same against a tenth of the runs", f"{growth:.1f}x", "at most 12x", growth <= 12),
    ]
