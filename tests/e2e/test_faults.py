"""Runs that are killed lose nothing, and resume."""

import os
import random
import re
import resource
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from support import BIN, SLEEP_SUITE

from asv_jax.system.machine_lock import acquire_machine_lock

RUN_ARGUMENTS = ["run", "v0.4.30 v0.5.0", "--no-pull", "--skip-existing"]
SEED_COUNT = 20
TIMEOUT_SECONDS = 60
# The slower case needs 14 samples. Its 13th blocks while $BARRIER exists, so the run cannot end before the fault.
BLOCKING_SUITE = (
    SLEEP_SUITE
    + """
    def setup(self, case):
        import os, pathlib
        barrier = pathlib.Path(os.environ.get("BARRIER", "absent"))
        if case == "slower" and barrier.exists():
            pid_directory = barrier.with_name("pids")
            (pid_directory / str(os.getpid())).touch()
            while len(os.listdir(pid_directory)) > 12 and barrier.exists():
                time.sleep(0.02)
"""
)


def kill_worker(run):
    """Kill the newest descendant of `run`, as the OOM killer would."""
    for worker in run.children(recursive=True)[-1:]:
        worker.kill()


FAULTS = [
    lambda run: run.send_signal(signal.SIGINT),
    lambda run: run.kill(),
    lambda run: run.rlimit(resource.RLIMIT_FSIZE, (200, 200)),  # writes fail as on a full disk
    kill_worker,
]


def read_observations(tracker):
    """Return every observation on disk."""
    store = tracker.store
    records_by_series = [
        (series.name, result_set.get_records(series))
        for result_set in store.result_sets.values()
        for series in store.suite.series.values()
    ]
    assert not store.damaged_paths
    return {(name, observation) for name, records in records_by_series for observation in records.observations}


def list_workers(tracker):
    commands = (" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
    return [command for command in commands if "asv_jax.worker" in command and str(tracker.directory) in command]


def wait_for_observations(run, tracker, count):
    """Parse the store only after it grows. Constant parsing is CPU load, for which the run would retry samples."""
    parsed_size = observation_count = 0
    while observation_count < count:
        assert run.poll() is None, "the run ended before it could be killed"
        time.sleep(0.02)
        with suppress(FileNotFoundError):  # a temporary file was renamed
            size = sum(path.stat().st_size for path in tracker.directory.glob("machines/*/runs/*"))
            if size != parsed_size:
                parsed_size, observation_count = size, len(read_observations(tracker))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_run_killed_at_a_random_point_resumes_without_data_loss(tracker, tmp_path, seed):
    rng, barrier = random.Random(seed), tmp_path / "barrier"
    barrier.touch()
    (tmp_path / "pids").mkdir()
    tracker.write_module("sleep", BLOCKING_SUITE)
    variables = os.environ | {"BARRIER": str(barrier)}
    run = psutil.Popen(
        [BIN / "asv", *RUN_ARGUMENTS],
        cwd=tracker.directory,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    wait_for_observations(run, tracker, rng.randrange(0, 11, 2))
    time.sleep(rng.uniform(0, 0.1) if read_observations(tracker) else rng.uniform(1.2, 1.5))
    before = read_observations(tracker)
    assert run.poll() is None
    with suppress(psutil.NoSuchProcess):
        FAULTS[seed % len(FAULTS)](run)
    barrier.unlink()
    output = run.communicate(timeout=TIMEOUT_SECONDS)[0].decode()
    assert "Traceback" not in output
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while list_workers(tracker):
        assert time.monotonic() < deadline, "a worker outlived its run"
        time.sleep(0.02)
    before |= read_observations(tracker)

    tracker.run_asv(*RUN_ARGUMENTS)
    assert before <= read_observations(tracker)
    assert [r.state for release in ("0.4.30", "0.5.0") for r in tracker.get_results(release).values()] == ["done"] * 4
    assert [(f["kind"], f["params"]) for f in tracker.get_findings()] == [("regression", {"case": "slower"})]


def test_a_run_waits_for_the_machine_lock(tracker):
    tracker.write_module("sleep", SLEEP_SUITE)
    with acquire_machine_lock():
        run = subprocess.Popen(
            [BIN / "asv", *RUN_ARGUMENTS, "--quick"], cwd=tracker.directory, stderr=subprocess.PIPE, text=True
        )
        assert re.search(rf"process {os.getpid()}, since 20.*Waiting for it", run.stderr.readline())
        assert "not a JAX release" in tracker.run_asv("continuous", "latest", "nonsense", code=2).text
        assert not tracker.read_files()
    run.communicate()
    assert run.returncode == 0
    assert tracker.get_findings(code=3) == []  # a quick run supports no finding
