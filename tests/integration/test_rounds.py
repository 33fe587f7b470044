"""The live processes of a round, on a real release. Each benchmark logs when it runs, so no test needs a quiet host."""

import os
import signal
import subprocess
import textwrap
import time
from contextlib import suppress
from itertools import groupby, pairwise

import psutil
import pytest
from support import BIN, CATALOGUE, ENVIRONMENT, run_command

from asv_jax.builds.build import Build
from asv_jax.sampling import round_runner
from asv_jax.sampling.discovery import discover_suite
from asv_jax.sampling.live_groups import LiveGroups
from asv_jax.sampling.sampler import ProcessRequest, open_sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.suites.series import Suite

RELEASE = CATALOGUE.find_release("0.5.0")
BUILD = Build(ENVIRONMENT, RELEASE)
PRECISION = 0.01
TIMEOUT_SECONDS = 60
HELPERS = """
import os
from pathlib import Path

DIRECTORY = Path(os.environ["EVENT_DIRECTORY"])

def log(event):
    with open(DIRECTORY / "events", "a") as stream:
        stream.write(f"{event} {os.getpid()}\\n")

def compute(event, step_count):
    for _ in range(step_count):
        sum(range(20_000))
        log(event)

def is_first_process(name):
    try:
        os.mkdir(DIRECTORY / name)
    except FileExistsError:
        return False
    return True
"""
MODULES = {
    "plain": """
        import os, signal
        from .helpers import *

        def time_short():
            compute("call", 1)

        def time_long():
            log("begin")
            compute("call", 1500)
            log("end")

        def time_counted():
            compute("call", 1)
        time_counted.number, time_counted.repeat, time_counted.warmup_time = 1, 8, 0

        def track_alone():
            log("begin")
            compute("call", 1500)
            log("end")
            return 1

        def time_in_library():
            log("begin")
            __import__("time").sleep(0.3)
            log("end")

        class Faulty:
            params, call_count = ["abort", "kill", "hang", "raise"], 0

            def time_run(self, fault):
                self.call_count += 1
                compute("call", 5)
                if self.call_count == 6 and is_first_process(fault):
                    log(fault)
                    {"abort": os.abort, "kill": lambda: os.kill(os.getpid(), 9), "hang": signal.pause}[fault]()

        class Hungry:
            data = None

            def setup(self):
                self.data = self.data or b"x" * 300_000_000

            def time_run(self):
                pass
        """,
    "clocked": """
        import socket, threading, time
        from .helpers import *

        def time_long():
            log("begin")
            compute("call", 1500)
            log("end")
            return time.time()

        class Spinning:
            thread = None

            def setup(self):
                if not self.thread:
                    self.thread = threading.Thread(target=compute, args=("spin", 10**9), daemon=True)
                    self.thread.start()

            def time_run(self):
                compute("call", 1)

        class Bound:
            listener = None

            def setup(self):
                if not self.listener:
                    self.listener = socket.socket(socket.AF_UNIX)
                    self.listener.bind(f"\\0{DIRECTORY}")

            def time_run(self):
                pass
        """,
    "traced": """
        from asv_jax.worker.workload import Workload
        from .helpers import *

        class Traced(Workload):
            def compute(self):
                log("begin")
                compute("call", 1500)
                log("end")
                return 1
        """,
}


class Rounds:
    def __init__(self, sampler, directory):
        self.sampler, self.events_path = sampler, directory / "events"
        self.suite, errors = discover_suite(sampler, ENVIRONMENT, [RELEASE], Suite([]))
        assert not errors

    def take_samples(self, name, count=2, source=None):
        self.events_path.write_text("")
        requests = [ProcessRequest(BUILD, [self.suite.series[name]]) for _ in range(count)]
        return (source or self.sampler).take_samples(requests, False, PRECISION)

    def read_events(self, *names):
        return read_events(self.events_path, *names)


def read_events(path, *names):
    events = [tuple(line.split()) for line in path.read_text().splitlines()]
    return [event for event in events if event[0] in names]


def count_switches(events):
    return len(list(groupby(pid for _, pid in events))) - 1


def count_overlaps(events):
    """Count the times that a process began while another had not yet ended."""
    return sum(first == second == "begin" for (first, _), (second, _) in pairwise(events))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rounds")
    (directory / "suite").mkdir()
    for name, text in {"__init__": "", "helpers": HELPERS, **MODULES}.items():
        (directory / f"suite/{name}.py").write_text(textwrap.dedent(text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVENT_DIRECTORY", str(directory))
        yield directory


@pytest.fixture(scope="class")
def rounds(directory):
    """It holds the machine lock, so it must end before the tests that run commands."""
    with open_sampler(directory / "suite", SamplingSettings()) as sampler:
        yield Rounds(sampler, directory)


class TestLiveProcesses:
    @pytest.mark.parametrize("name", ["plain.time_short", "plain.time_counted"])
    def test_repeatable_calls_alternate(self, rounds, name):
        samples = rounds.take_samples(name, count=3)
        assert all(sample.results[name] > 0 for sample in samples)
        assert count_switches(rounds.read_events("call")) >= 6

    def test_waiting_process_runs_no_thread(self, rounds):
        rounds.take_samples("clocked.Spinning.time_run")
        events = rounds.read_events("call", "spin")
        bursts = [list(burst) for _, burst in groupby(enumerate(events), key=lambda entry: entry[1][1])]
        call_indices = [index for index, (name, _) in enumerate(events) if name == "call"]
        timed_bursts = [burst for burst in bursts if call_indices[0] < burst[0][0] < call_indices[-1]]
        idle_spin_count = sum(len(burst) for burst in timed_bursts if all(name == "spin" for _, (name, _) in burst))
        # A process also runs for a moment to receive its value, and SIGSTOP takes a moment to arrive.
        assert idle_spin_count < 0.2 * sum(name == "spin" for burst in timed_bursts for _, (name, _) in burst)

    @pytest.mark.parametrize(
        ("name", "is_sliced"),
        [
            ("plain.time_long", True),
            ("traced.Traced.time_compile('cpu')", True),
            ("clocked.time_long", False),
            ("plain.time_in_library", False),
            ("plain.track_alone", False),
        ],
    )
    def test_only_work_that_neither_waits_nor_reads_a_clock_is_sliced(self, rounds, name, is_sliced):
        rounds.take_samples(name)
        # A plain benchmark's first call is untimed, so it may overlap.
        events = rounds.read_events("begin", "end")[4 if ".time_" in name and "compile" not in name else 0 :]
        assert bool(count_overlaps(events)) == is_sliced

    def test_sliced_time_excludes_other_processes(self, rounds):
        name, start_time = "traced.Traced.time_compile('cpu')", time.monotonic()
        samples = rounds.take_samples(name, count=3)
        assert sum(sample.results[name] for sample in samples) < time.monotonic() - start_time

    @pytest.mark.parametrize(
        ("fault", "expected_error"),
        [("abort", "crashed: Aborted"), ("kill", ""), ("hang", "timed out"), ("raise", "KeyError")],
    )
    def test_fault_costs_only_its_own_sample(self, rounds, monkeypatch, fault, expected_error):
        read_messages = round_runner.RoundRunner._read_messages

        def time_out_once_hung(runner, timeout_seconds):
            read_messages(runner, timeout_seconds)
            hung_pids = [int(pid) for _, pid in rounds.read_events("hang")]
            for process in runner._processes:
                if process.is_running and any(map(psutil.pid_exists, hung_pids)):
                    process.active_seconds = TIMEOUT_SECONDS

        monkeypatch.setattr(round_runner.RoundRunner, "_read_messages", time_out_once_hung)
        name = f"plain.Faulty.time_run('{fault}')"
        samples = rounds.take_samples(name, count=3)
        (failed,) = [sample for sample in samples if not isinstance(sample.results.get(name), float)]
        assert failed.error.startswith(expected_error)
        assert bool(failed.results) == bool(expected_error)
        assert not any(psutil.pid_exists(int(pid)) for _, pid in rounds.read_events("call"))

    def test_benchmark_that_needs_a_resource_to_itself_runs_alone(self, rounds, capsys):
        name, groups = "clocked.Bound.time_run", LiveGroups(rounds.sampler)
        assert [sample.error for sample in rounds.take_samples(name, source=groups)] == ["", ""]
        assert "one process at a time" in capsys.readouterr().err
        assert groups.get_max_size([rounds.suite.series[name]]) == 1

    def test_live_processes_stay_within_the_memory_budget(self, rounds, monkeypatch):
        name, groups = "plain.Hungry.time_run", LiveGroups(rounds.sampler)
        monkeypatch.setattr(rounds.sampler.worker_pool, "_budget_bytes", 1e8)
        assert all(sample.results[name] > 0 for sample in rounds.take_samples(name, count=4, source=groups))
        assert groups.get_max_size([rounds.suite.series[name]]) < 4


@pytest.mark.parametrize("kills_servers", [False, True])
def test_killed_host_leaves_no_stopped_process(tracker, directory, kills_servers):
    tracker.configure(benchmark_dir=str(directory / "suite"))
    command = [BIN / "asv", "run", "v0.4.30 v0.5.0", "--no-pull", "-b", "plain.time_long", "-a", "rounds=1000"]
    host = psutil.Popen(command, cwd=tracker.directory, stderr=subprocess.DEVNULL)
    deadline, stopped = time.monotonic() + TIMEOUT_SECONDS, []
    while not stopped:
        assert time.monotonic() < deadline
        time.sleep(0.05)
        descendants = {process.pid for process in host.children(recursive=True)}
        processes = [p for p in psutil.process_iter(["status", "ppid"]) if p.pid in descendants]
        stopped = [process for process in processes if process.info["status"] == psutil.STATUS_STOPPED]
    host.kill()
    for pid in {process.info["ppid"] for process in processes} & descendants if kills_servers else []:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    host.wait()
    while any(
        p.pid in descendants and p.info["status"] != psutil.STATUS_ZOMBIE for p in psutil.process_iter(["status"])
    ):
        assert time.monotonic() < deadline + TIMEOUT_SECONDS, "a process outlived its host"
        time.sleep(0.05)


USER_FILES = {
    "setup.py": "def setup():\n    return work",
    "test_it.py": "def test_it(benchmark):\n    benchmark(work)",
    "google.py": "import google_benchmark as gb\n@gb.register\ndef it(state):\n    while state:\n        work()",
    "magic.py": "%timeit work()",
    "asv.py": "def time_it():\n    work()",
    "script.py": "jax.jit(lambda: jax.debug.callback(work))()",
}


@pytest.mark.parametrize("name", USER_FILES)
def test_calls_alternate_in_each_file_type(tmp_path, name):
    (tmp_path / "shared").mkdir()
    (tmp_path / "project").mkdir()
    prelude = f"import jax\n{HELPERS}\ndef work():\n    compute('call', 5)\n    return jax.numpy.ones(1)\n"
    (tmp_path / "project" / f"my_{name}").write_text(f"{prelude}\n{USER_FILES[name]}\n")
    arguments = f"my_{name}", "0.5.0", "--try", "JAX_TRACEBACK_FILTERING=off", "--factor=3", "--share", "../shared"
    run_command(tmp_path / "project", "asv-jax", "track", *arguments, EVENT_DIRECTORY=str(tmp_path / "shared"))
    events = read_events(tmp_path / "shared/events", "call")
    assert count_switches(events) > 2 * len({pid for _, pid in events})
