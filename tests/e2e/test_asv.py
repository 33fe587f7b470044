"""Real asv on real releases. Each adapter's contract with asv is tested through its command."""

import getpass
import json
import pstats
import re
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest
from support import (
    BIN,
    CATALOGUE,
    ENVIRONMENT,
    NO_INDEX,
    ROOT,
    SLEEP_SUITE,
    Tracker,
    get_release_python,
    record_simulated_run,
)

from asv_jax.builds.build import Build
from asv_jax.sampling.sampler import open_sampler
from asv_jax.sampling.settings import SamplingSettings
from asv_jax.storage.store import ResultStore
from asv_jax.system import hardware

PAIR = "v0.4.30 v0.5.0"
SORTED = "SegmentSum.*'float16', 'sorted'"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    tracker = Tracker(tmp_path_factory.mktemp("recorded") / "t", releases=PAIR.split())
    tracker.copy_modules("segment_sum")
    tracker.output = tracker.run_asv("run", "-b", SORTED, "-b", "track_error.*float8_e4m3fn', 'sorted'")
    return tracker


@pytest.fixture
def recorded_copy(recorded, tracker):
    shutil.copytree(recorded.directory, tracker.directory, dirs_exist_ok=True)
    return tracker


def test_compare_shows_the_segment_sum_regression_offline(recorded):
    table = recorded.run_asv("compare", "0.4.30", "jax-v0.5.0", **NO_INDEX).stdout
    assert re.search(r"\| \+ .*SegmentSum.time_run\('float16', 'sorted'", table)
    assert f"Machine: {hardware.detect_hardware().name} (this one)" in table
    (error,) = [finding for finding in recorded.get_findings(*PAIR.split(), code=1) if finding["metric"] == "error"]
    assert error["values"] == pytest.approx([0.023, 0.685], abs=0.001)


def test_run_suggests_the_compare_command(recorded):
    assert "Next: asv compare v0.4.30 v0.5.0" in recorded.output.stdout


def test_the_programs_behind_a_tracked_value_are_captured(recorded, tmp_path):
    series = recorded.store.suite.series["segment_sum.SegmentSum.track_error('float32', 'sorted', 1000000, 'cpu')"]
    with open_sampler(recorded.directory / "benchmarks", SamplingSettings()) as sampler:
        build = Build(ENVIRONMENT, CATALOGUE.find_release("0.5.0"))
        layers = sampler.run_task(build, [series], "programs", to=str(tmp_path)).value["layers"]
    assert "scatter" in "".join(layers["jaxpr"])


def test_results_record_package_versions(recorded):
    (result_set,) = recorded.store.result_sets.values()
    assert [result_set.get_packages(build)["numpy"] for build in ("0.4.30", "0.5.0")] == ["2.0.0", "2.0.2"]


def test_results_contain_no_private_data(recorded):
    text = b"".join(recorded.read_files().values()).decode()
    assert str(recorded.directory) not in text
    assert not re.search(rf"\b({getpass.getuser()}|{socket.gethostname()})\b", text)


@pytest.mark.parametrize("options", [["--skip-existing"], ["--quick"], ["--dry-run", "--quick"]])
def test_partial_runs_leave_full_results_unchanged(recorded_copy, options):
    before = [recorded_copy.get_results(release) for release in ("0.4.30", "0.5.0")]
    recorded_copy.run_asv("run", "EXISTING", "-b", SORTED, *options, **NO_INDEX)
    assert [recorded_copy.get_results(release) for release in ("0.4.30", "0.5.0")] == before


def test_find_names_the_first_bad_release(recorded_copy):
    assert "<v0.4.33>" in recorded_copy.run_asv("find", "v0.4.30..v0.5.0", SORTED).stdout


def test_find_fails_for_a_case_that_never_ran(tracker):
    tracker.write_module("broken", "def time_it():\n    raise ValueError('a typo')")
    assert "ValueError: a typo" in tracker.run_asv("find", "v0.4.30..v0.4.31", "time_it", code=2).text


def test_show_prints_recorded_results(recorded_copy):
    assert "v0.5.0" in recorded_copy.run_asv("show").stdout
    assert re.search(
        r"float16 +sorted .*ms", recorded_copy.run_asv("show", "0.5.0", "-b", "SegmentSum.time_run").stdout
    )


def test_check_accepts_a_valid_suite(recorded_copy):
    assert "No problems" in recorded_copy.run_asv("check").stdout


def test_setup_prepares_the_environments(recorded_copy):
    assert "v0.5.0 is ready" in recorded_copy.run_asv("setup").stdout


def test_profile_writes_a_pstats_file(recorded_copy):
    recorded_copy.run_asv("profile", "segment_sum.Vmapped.time_run", "v0.5.0", "-o", "out.prof")
    assert "time_run" in pstats.Stats(str(recorded_copy.directory / "out.prof")).get_stats_profile().func_profiles


def test_rm_also_removes_results_from_run_files(recorded_copy):
    recorded_copy.run_asv("rm", "benchmark=*.track_error")
    assert b"track_error" in b"".join(recorded_copy.read_files(f"machines/{hardware.detect_hardware().name}").values())
    recorded_copy.run_asv("rm", "-y", "benchmark=*.track_error")
    recorded_copy.run_asv("rm", "-y", "commit_hash=v0.4.30")
    remaining_files = recorded_copy.read_files(f"machines/{hardware.detect_hardware().name}")
    assert sorted(path.suffix for path in remaining_files) == [".json", ".json", ".jsonl"]
    assert not re.search(rb"track_error|0\.4\.30", b"".join(remaining_files.values()))


def test_publish_works_offline(recorded_copy):
    recorded_copy.run_asv("publish", **NO_INDEX)
    assert "v0.5.0" in json.loads((recorded_copy.directory / "html/index.json").read_text())["tags"]
    assert "classic.html#" in (recorded_copy.directory / "html/regressions.xml").read_text()


def test_preview_serves_the_published_site(recorded_copy):
    recorded_copy.run_asv("publish", **NO_INDEX)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([BIN / "asv", "preview", "-p", str(port)], cwd=recorded_copy.directory) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.1)
            assert b"Which JAX release" in urllib.request.urlopen(f"http://127.0.0.1:{port}/").read()
        finally:
            server.kill()


def test_continuous_prints_its_table_though_a_case_fails(tracker):
    tracker.write_module("sleep", SLEEP_SUITE + "\ndef time_broken():\n    raise ValueError\n")
    table = tracker.run_asv("continuous", *PAIR.split(), code=1).stdout
    assert re.findall(r"\| \+ .*\('(\w+)'\)", table) == ["slower"]
    tracker.run_asv("continuous", *PAIR.split(), "-b", "steady", code=0)


def test_each_kind_of_error_fails_only_its_own_case(tracker):
    tracker.write_module("fine", "def track_one():\n    return 1")
    tracker.write_module(
        "newer", "import jax\nassert jax.__version__ == '0.4.30', 'gone'\ndef track_one():\n    return 1"
    )
    tracker.write_module("never", "import not_there")
    module = """
        import os, signal, time, jax
        class Bad:
            params, timeout = ["raises", "crashes", "hangs", "skips"], TIMEOUT
            def setup(self, how):
                if how == "skips":
                    raise NotImplementedError("not today")
            def track_it(self, how):
                if jax.__version__ == "0.5.0":
                    {"raises": lambda: open(os.getcwd() + "/x"), "hangs": lambda: time.sleep(99),
                     "crashes": lambda: os.kill(os.getpid(), signal.SIGSEGV)}[how]()
                return 1
    """
    for timeout in (1, 8, 64):  # a longer one is used only if a slow host also times out where nothing hangs
        shutil.rmtree(tracker.directory / "machines", ignore_errors=True)
        tracker.write_module("bad", module.replace("TIMEOUT", str(timeout)))
        tracker.run_asv("run", PAIR, "--no-pull", code=2)
        results = [*tracker.get_results("0.4.30").values(), *tracker.get_results("0.5.0").values()]
        if sum("timed out" in result.reason for result in results) <= 1:
            break
    assert {name: (result.state, result.reason) for name, result in tracker.get_results("0.5.0").items()} == {
        "bad.Bad.track_it('raises')": ("failed", "FileNotFoundError: [Errno 2] No such file or directory: '.../x'"),
        "bad.Bad.track_it('crashes')": ("failed", "crashed: Segmentation fault"),
        "bad.Bad.track_it('hangs')": ("failed", f"timed out after {timeout} s"),
        "bad.Bad.track_it('skips')": ("skipped", "not today"),
        "fine.track_one": ("done", ""),
        "newer.track_one": ("failed", "AssertionError: gone"),
    }
    assert "not_there" in next(iter(tracker.store.result_sets.values())).import_errors["never"]
    assert [finding["kind"] for finding in tracker.get_findings(code=1)] == ["failure"] * 4


@pytest.mark.parametrize("launch", ["auto", "spawn"])
def test_ordinary_classes_keep_asv_rules(tracker, launch):
    tracker.write_module(
        "plain",
        """
        import jax.numpy as jnp
        TOUCHED = jnp.ones(3) + 1  # which makes this module unsafe to fork from

        class Plain:
            def setup_cache(self):
                return [1, 2]
            def setup(self, cached):
                self.left = list(cached[:1])
            def time_pop(self, cached):
                self.left.pop()
                (TOUCHED * 2).block_until_ready()
            def peakmem_pop(self, cached):
                self.left.pop()
            def mem_list(self, cached):
                return [0] * 256

        def timeraw_nothing():
            return "pass"
        """,
    )
    tracker.write_module(
        "late",
        "import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax.numpy as jnp\n"
        "def track_bytes():\n    return jnp.ones(1).nbytes",
    )
    tracker.run_asv(
        "run", "v0.5.0^!", "--no-pull", "--launch-method", launch, *(["--quick"] if launch == "spawn" else [])
    )
    results = tracker.get_results("0.5.0")
    assert [bool(result.estimate) for result in results.values()] == [True] * 5
    assert results["late.track_bytes"].value == 8


@pytest.mark.parametrize("release", ["0.4.30", "0.12.2"])
def test_the_compilation_cache_is_used_only_during_setup(tracker, release):
    tracker.write_module(
        "compiles",
        """
        import jax
        hits = []
        jax.monitoring.register_event_listener(lambda event, **_: "cache_hits" in event and hits.append(event))

        class Compiles:
            def setup(self):
                if not hasattr(self, "in_setup"):
                    jax.jit(lambda x: x * 3)(1.0)
                    self.in_setup = len(hits)
                    print("served" * self.in_setup)
            def time_fresh(self):
                jax.jit(lambda x: x * 3)(1.0)
                assert len(hits) == self.in_setup
        """,
    )
    assert "served" in tracker.run_asv("run", release, "--no-pull", "--show-stderr").text


@pytest.mark.parametrize("release", ["0.4.30", "0.5.0", "0.12.2"])
def test_an_extra_16_mb_temporary_adds_16_mb(tracker, release):
    tracker.write_module(
        "temporary",
        """
        import jax, numpy as np
        from asv_jax.worker.workload import Workload

        class Temporary(Workload):
            params, jit = [1, 2], False
            param_names = ["count"]
            def inputs(self, rng):
                return [rng.random(4_000_000, "float32")]
            def place(self, x):
                np.ones(30_000_000)  # set-up's own temporaries must not count
                return super().place(x)
            def compute(self, x):
                return jax.block_until_ready([x + i for i in range(self.count)])[0][0]
        """,
    )
    tracker.run_asv("run", release, "--no-pull", "-b", "peakmem|allocated")
    results = tracker.get_results(release)
    for method in ("peakmem_run", "track_allocated"):
        values = [results[f"temporary.Temporary.{method}({count}, 'cpu')"].value for count in (1, 2)]
        assert values == pytest.approx([16e6, 32e6], abs=2.4e6)


def test_only_a_long_first_call_is_its_own_sample(tracker):
    tracker.write_module(
        "long",
        """
        import jax, numpy as np
        from asv_jax.worker import workload

        calls = []
        workload.read_active_time = lambda: sum(calls)  # the clock of set-up, and not that of warm calls

        class Long(workload.Workload):
            params, param_names = [1, 10], ["seconds"]
            def inputs(self, rng):
                return [np.float32(0)]
            def compute(self, x):
                return jax.pure_callback(lambda x: calls.append(self.seconds) or x, x, x)
        """,
    )
    tracker.run_asv("run", "0.5.0", "--no-pull", "-b", "time_run")
    results = tracker.get_results("0.5.0")
    assert results["long.Long.time_run(10, 'cpu')"].value == 10
    assert results["long.Long.time_run(1, 'cpu')"].value < 1


def test_a_large_case_runs_when_nothing_else_is_named(tracker):
    tracker.write_module(
        "sized",
        """
        import jax.numpy as jnp
        from asv_jax.worker.workload import Workload

        class Sized(Workload):
            params, param_names = [1, 1000], ["size"]
            large = property(lambda self: self.size > 1)
            def compute(self):
                return jnp.ones(self.size)
        """,
    )
    large = "sized.Sized.time_run(1000, 'cpu')"
    for pattern, state in (("time_run", "skipped"), (large, "partial")):
        tracker.run_asv("run", "0.5.0", "--quick", "--no-pull", "-b", pattern)
        assert tracker.get_results("0.5.0")[large].state == state


@pytest.mark.parametrize(
    ("expression", "rounds"),
    [("numpy.empty(10_000)", 8), ("ThreadPoolExecutor().submit(numpy.empty, 10_000).result()", 10)],
)
def test_forks_of_one_server_do_not_share_a_memory_layout(tracker, expression, rounds):
    imports = "import numpy\nfrom concurrent.futures import ThreadPoolExecutor"
    tracker.write_module("layout", f"{imports}\ndef track_offset():\n    return {expression}.ctypes.data % 4096")
    tracker.run_asv("run", "0.5.0", "--no-pull", "-a", f"rounds={rounds}")
    assert len(set(tracker.get_results("0.5.0")["layout.track_offset"].estimate.samples)) > 4


def test_an_existing_environment_is_stored_under_its_own_name(recorded_copy):
    pinned, existing = recorded_copy.read_files(), f"existing:{get_release_python('0.5.0')}"
    recorded_copy.run_asv("run", "-E", existing, "-b", "Vmapped.time_run", PATH="/nowhere", **NO_INDEX)
    added = recorded_copy.read_files().keys() - pinned.keys()
    assert {path.stem.partition("-")[2] for path in added if path.suffix == ".json"} == {"existing-py3.12"}
    assert pinned.items() <= recorded_copy.read_files().items()


def test_a_development_build_is_not_stored(recorded_copy, tmp_path):
    existing = f"existing:{get_release_python('0.5.0')}"
    build = tmp_path / "site/jax-0.5.1.dev1.dist-info"
    build.mkdir(parents=True)
    (build / "METADATA").write_text("Name: jax\nVersion: 0.5.1.dev1\n")
    before = recorded_copy.read_files()
    assert (
        "not saved"
        in recorded_copy.run_asv("run", "-E", existing, "-b", "Vmapped.time_run", PYTHONPATH=str(build.parent)).text
    )
    assert recorded_copy.read_files() == before


def test_the_matrix_configures_the_environment(tracker):
    tracker.write_module(
        "env", "import os, six\ndef track_it():\n    return int(os.environ['N']) + (six.__version__ == '1.17.0')"
    )
    tracker.configure(matrix={"req": {"six": ["1.17.0"]}, "env": {"N": ["41"]}})
    tracker.run_asv("run", "0.4.30", "--no-pull")  # six 1.17.0 is newer than this release
    assert tracker.get_results("0.4.30")["env.track_it"].value == 42


def test_a_release_is_skipped_on_an_unsupported_python(tracker):
    tracker.write_module("sleep", SLEEP_SUITE)
    tracker.configure(pythons=["3.11"])
    assert "runs on Python 3.12" in tracker.run_asv("run", "0.11.0", "--no-pull").text


def test_a_failed_install_leaves_results_unchanged(recorded_copy, private_cache):
    before = recorded_copy.read_files()
    assert "Cannot install JAX" in recorded_copy.run_asv("run", "0.5.0", code=1, **NO_INDEX).text
    assert recorded_copy.read_files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "0.4.32", "--no-pull"], "yanked"),
        (["run", "0.5.0..0.4.30", "--no-pull"], "reversed"),
        (["run", "NEW"], "Cannot read the releases of jax"),
        (["run", "0.5.0", "-b", "nothing"], "No benchmark matches"),
        (["run", "-E", "existing"], "JAX is not installed"),
        (["compare", "0.4.30", "0.6.0"], "no results for v0.6.0"),
        (["show", "0.9.9"], "Nearest"),
    ],
)
def test_bad_input_gets_one_clear_message(recorded, arguments, message):
    assert message in recorded.run_asv(*arguments, code=1, **NO_INDEX).text


def test_new_with_nothing_new_exits_0(tracker, private_cache):
    record_simulated_run(tracker.directory / "machines", {"a": [1] * len(CATALOGUE.releases)})
    assert "no releases left" in tracker.run_asv("run", "NEW", "--no-pull").stdout


def test_doctor_reports_the_minimum_detectable_ratios(tracker):
    """The figures are the host's, so unit/commands/test_doctor.py checks them on noise of a known size."""
    report = tracker.run_asv_jax("doctor", "0.5.0").stdout
    probes = re.findall(r"^  (.+) on the CPU: (?:\d\.\d\d|more than 4)x$", report, re.MULTILINE)
    assert probes == ["arithmetic", "memory traffic", "dispatch"]


@pytest.mark.parametrize("release", ["0.4.24", "0.12.2"])
def test_the_whole_suite_runs_as_recorded(tracker, release):
    tracker.configure(benchmark_dir=str(ROOT / "benchmarks"))
    assert ", 0 failed" in tracker.run_asv("run", release, "--quick", "--no-pull").text
    committed, discovered = ResultStore(ROOT / "machines").suite.benchmarks, tracker.store.suite.benchmarks
    for description in committed.values():
        description["asv_jax"].pop("earlier_versions", None)
    assert discovered == committed
