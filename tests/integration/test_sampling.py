"""Sampling on real releases: what is timed, external load, and the effect of an edit on the history."""

import json
import multiprocessing
import re

import pytest
from support import SLEEP_SUITE, run_command

PAIR = "v0.4.30 v0.5.0"


def burn_cpu():
    while True:
        pass


@pytest.fixture
def busy_core():
    burners = [
        multiprocessing.Process(target=burn_cpu, daemon=True) for _ in range(multiprocessing.cpu_count() // 4 + 1)
    ]
    for burner in burners:
        burner.start()
    yield
    for burner in burners:
        burner.kill()


def list_observations(tracker):
    store = tracker.store
    return [
        o
        for result_set in store.result_sets.values()
        for one in store.suite.series.values()
        for o in result_set.get_records(one).observations
    ]


def test_busy_machine_still_gives_a_verdict(tracker, busy_core):
    tracker.write_module("sleep", SLEEP_SUITE)
    tracker.run_asv("run", PAIR, "--no-pull", "-b", "slower")
    assert [finding["kind"] for finding in tracker.get_findings(code=1)] == ["regression"]


def test_validation_and_allocator_calls_follow_the_last_timed_call(tracker):
    tracker.write_module(
        "watched",
        """
        import numpy as np
        from asv_jax.worker import memory, timing, workload

        events = []
        memory.return_freed_memory = lambda: events.append("allocator")
        workload.time_call = lambda *a, **k: (timing.time_call(*a, **k), events.append("timed"))[0]

        class Watched(workload.Workload):
            def inputs(self, rng):
                return [rng.random(4, "float32")]
            def compute(self, x):
                return x + x
            reference = compute
            def error(self, output, reference):
                events.append("checked")
                return super().error(output, reference)
            def teardown(self, *params):
                print(*events)
        """,
    )
    assert "timed checked allocator" in tracker.run_asv("run", "0.5.0", "--no-pull", "--show-stderr").stderr


# OpenBLAS starts one thread per usable core, so none when pinned to one core. This file starts its own, lets them go to
# sleep, and fails if their context switch counts show that one has woken since.
BLAS_WATCHER = """
import ctypes, os, time
from pathlib import Path
import numpy as np

def read_statuses(thread_ids):
    texts = [Path(f"/proc/self/task/{{thread_id}}/status").read_text() for thread_id in thread_ids]
    return [[line for line in text.splitlines() if "State:" in line or "ctxt_switches" in line] for text in texts]

def setup():
    output = np.ones(500_000)
    (library,) = {{line.split()[-1] for line in open("/proc/self/maps") if "openblas64" in line}}
    other_threads = set(os.listdir("/proc/self/task"))
    ctypes.CDLL(library).scipy_openblas_set_num_threads64_(len(os.sched_getaffinity(0)) + 1)
    blas_threads = set(os.listdir("/proc/self/task")) - other_threads
    assert blas_threads
    before = None
    while before != (before := read_statuses(blas_threads)) or not all("sleeping" in status[0] for status in before):
        time.sleep(0.05)
    {statement}
    def work():
        assert read_statuses(blas_threads) == before, "a BLAS thread woke"
        return output
    return work
"""


@pytest.mark.parametrize(("statement", "wakes_blas"), [("pass", False), ("output @ output", True)])
def test_no_blas_thread_wakes_before_a_tracked_call(tmp_path, statement, wakes_blas):
    """The second case is the control: it shows that a BLAS call is detected on this host."""
    (tmp_path / "idle.py").write_text(BLAS_WATCHER.format(statement=statement))
    process = run_command(
        tmp_path, "asv-jax", "track", "idle.py", "0.5.0", "--format=json", code=2 if wakes_blas else 3
    )
    assert ("a BLAS thread woke" in process.text) == wakes_blas
    if not wakes_blas:
        assert json.loads(process.stdout)["history"][0]["values"]["idle.Call.time_run('cpu')"] > 0


def test_timing_includes_asynchronous_work(tracker):
    tracker.write_module(
        "product",
        """
        import jax.numpy as jnp

        class Product:
            def setup(self):
                self.left, self.right = jnp.ones((400, 400)), jnp.ones((400, 800))
            def time_dropped(self):
                self.left @ self.right
            def time_awaited(self):
                (self.left @ self.right).block_until_ready()
        """,
    )
    tracker.run_asv("run", "0.4.33", "--no-pull")
    awaited, dropped = tracker.get_results("0.4.33").values()
    # Load only adds time, so it cannot fail this comparison with the fastest sample. Dispatch alone takes a hundredth.
    assert dropped.value > min(awaited.estimate.samples) / 4


def test_static_and_class_methods_keep_their_attributes(tracker):
    tracker.write_module(
        "kinds",
        """
        class Kinds:
            rounds = 5
            @staticmethod
            def time_static():
                pass
            @classmethod
            def track_class(cls):
                return 3
            track_class.__func__.higher_is_better = True
        """,
    )
    tracker.run_asv("run", "0.5.0", "--no-pull")
    static, tracked = tracker.get_results("0.5.0").values()
    assert (len(static.estimate.samples) >= 5, tracked.value) == (True, 3)
    assert tracker.store.suite.series["kinds.Kinds.track_class"].metric.higher_is_better


@pytest.mark.parametrize("expression", ["float('nan')", "float('inf')", "bytearray(10**15)"])
def test_invalid_value_after_a_valid_one_is_a_failure(tracker, expression):
    tracker.write_module(
        "gone", f"import jax\ndef track_it():\n    return {expression} if jax.__version__ == '0.5.0' else 1.0"
    )
    tracker.run_asv("run", PAIR, "--no-pull", code=2)
    assert [finding["kind"] for finding in tracker.get_findings(code=1)] == ["failure"]


def test_only_a_working_edit_archives_the_history(tracker):
    tracker.write_module("sleep", SLEEP_SUITE)
    tracker.run_asv("run", PAIR, "--no-pull", "-b", "slower")
    expected_findings = tracker.get_findings(code=1)
    for broken_source in (SLEEP_SUITE.replace("time.sleep", "time.slep"), SLEEP_SUITE + "def ("):
        tracker.write_module("sleep", broken_source)
        tracker.run_asv("run", PAIR, "--no-pull", "-b", "slower", code=2)
        assert tracker.get_findings(code=1) == expected_findings
    tracker.write_module("sleep", SLEEP_SUITE + "\n    def time_more(self, case):\n        pass\n")
    observation_count = len(list_observations(tracker))
    tracker.run_asv("run", PAIR, "--no-pull", "-b", "time_run.*slower", "--skip-existing")
    assert (tracker.get_findings(code=1), len(list_observations(tracker))) == (expected_findings, observation_count)
    tracker.write_module("sleep", SLEEP_SUITE.replace("0.002", "0.003"))
    assert "sleep.Sleep was edited" in tracker.run_asv("run", "0.5.0", "--no-pull", "-b", "steady", "--quick").stderr
    assert [finding["ratio"] for finding in tracker.get_findings("-b", "sleep.Sleep@", code=1)] == [
        expected_findings[0]["ratio"]
    ]


def test_new_release_is_connected_to_a_history_measured_in_pairs(tracker):
    tracker.write_module("constant", "def track_steady():\n    return 100")
    options = ("--no-pull", "-b", "steady")
    tracker.run_asv("run", "v0.4.24 v0.4.30 v0.4.31", *options, ASV_JAX_MEMORY_GB="0.01")
    rounds = {}
    for observation in list_observations(tracker):
        rounds.setdefault(observation.round, set()).add(observation.build)
    assert max(map(len, rounds.values())) == 2
    assert "0.4.24 and 0.4.31 shared its rounds" in tracker.run_asv("run", "v0.5.0", *options).stderr
    assert "shared its rounds" not in tracker.run_asv("run", PAIR, *options).stderr
    assert re.search(r"\| 1\.00 +\| constant", tracker.run_asv("compare", "0.4.24", "0.5.0").stdout)


def test_smaller_factor_detects_a_smaller_change(tracker):
    tracker.write_module("fine", "import jax\ndef track_it():\n    return 105 if jax.__version__ == '0.5.0' else 100")
    tracker.run_asv("continuous", *PAIR.split(), code=0)
    assert "| + " in tracker.run_asv("continuous", *PAIR.split(), "--factor", "1.03", code=1).stdout
    assert "too fine" in tracker.run_asv("continuous", *PAIR.split(), "--factor", "1.001", code=2).text
