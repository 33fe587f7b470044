"""Accelerator support, tested without one. A real JAX plugin mocks the device."""

import json
import subprocess

import pytest
from fake_nvml import create_gpu, install_fake_nvml
from support import CATALOGUE, ROOT, get_release_python, run_command, run_with_suite

from asv_jax.commands.explain.experiments import load_workarounds
from asv_jax.suites.series import Suite

GPUS = [create_gpu("GPU-aaa")]
NEWEST_VERSION = CATALOGUE.releases[-1].label
SMALL_WORKLOAD = """
import os, jax
from asv_jax.worker.workload import Workload

class Add(Workload):
    params = ["plain", "second", "first", "lengthy"]
    param_names = ["kind"]
    headline = property(lambda self: {"first": 1, "second": 2}.get(self.kind, 0))
    full_only = property(lambda self: self.kind == "lengthy")
    track_allocated = time_compile = None

    def inputs(self, rng):
        return [rng.random(4, "float32")]

    def compute(self, x):
        return x + x

def track_library_path():
    return len(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
"""
# The statistics of JAX's device objects are read-only, so this mocks both of XLA's allocators.
COUNTED_WORKLOAD = """
import os, types, jax
from asv_jax.worker.workload import Workload

class Counted(Workload):
    jit, track_allocated = False, None

    def compute(self):
        allocator = os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR")
        if not hasattr(self, "stats"):
            self.stats = {"bytes_in_use": 0, "peak_bytes_in_use": 0}
            jax.devices = lambda: [types.SimpleNamespace(memory_stats=lambda: allocator != "platform" and self.stats)]
        self.stats["peak_bytes_in_use"] = 3e6 if allocator == "cuda_async" else 4e6
        return jax.numpy.zeros(1)
"""


def get_existing_options(release="0.5.0"):
    return ["-E", f"existing:{get_release_python(release)}"]


def get_mock_variables(platform, fault=""):
    return {"PYTHONPATH": str(ROOT / "tests/data/mock_device"), "MOCK_PLATFORM": platform, "MOCK_FAULT": fault}


def add_fake_cuda_plugin(variables, tmp_path):
    """Return `variables` with `site` on PYTHONPATH, after writing the metadata of a CUDA plugin there."""
    dist_info = tmp_path / "site/jax_cuda12_plugin-0.4.30.dist-info"
    dist_info.mkdir(parents=True, exist_ok=True)
    (dist_info / "METADATA").write_text("Name: jax-cuda12-plugin\nVersion: 0.4.30\n")
    return {**variables, "PYTHONPATH": ":".join(filter(None, [variables.get("PYTHONPATH"), str(dist_info.parent)]))}


def test_non_nvidia_device_is_measured_headline_cases_first(tracker):
    tracker.write_module("small", SMALL_WORKLOAD)
    result = tracker.run_asv("run", *get_existing_options(), "-b", "Add", **get_mock_variables("rocm"))
    ((name, machine),) = tracker.store.machines.items()
    assert (name.endswith("-rocm"), machine["gpu"]) == (True, "cpu (rocm)")
    assert f"--machine {name}" in result.stdout
    results = tracker.get_results("0.5.0")
    assert results["small.Add.time_run('plain', 'gpu')"].state == "done"
    assert "only by CUDA" in results["small.Add.peakmem_run('plain', 'gpu')"].reason
    assert "ASV_JAX_FULL" in results["small.Add.time_run('lengthy', 'gpu')"].reason

    (run,) = tracker.directory.glob("machines/*/runs/*")
    rounds = [json.loads(line).get("values", {}) for line in run.read_text().splitlines()]
    order = dict.fromkeys(series.partition("(")[2] for values in rounds for series in values)
    assert list(order)[:4] == ["'first', 'gpu')", "'second', 'gpu')", "'plain', 'gpu')", "'plain', 'cpu')"]

    tracker.run_asv(
        "run",
        *get_existing_options(),
        "-b",
        "Add.time",
        "--skip-existing",
        ASV_JAX_FULL="1",
        **get_mock_variables("rocm"),
    )
    assert tracker.get_results("0.5.0")["small.Add.time_run('lengthy', 'gpu')"].state == "done"


def test_a_run_falls_back_where_a_fork_is_unsafe(tracker):
    tracker.write_module("small", SMALL_WORKLOAD)
    result = tracker.run_asv(
        "run", *get_existing_options(), "-b", "time_run.*first.*gpu", **get_mock_variables("rocm", "fork")
    )
    assert "does not start in a fork" in result.stderr
    assert tracker.get_results("0.5.0")["small.Add.time_run('first', 'gpu')"].state == "done"


def test_gpu_cases_are_skipped_until_the_gpu_initializes(tracker, tmp_path, monkeypatch):
    install_fake_nvml(tmp_path / "site", monkeypatch, GPUS)
    tracker.write_module("small", SMALL_WORKLOAD)
    (tmp_path / "libcudnn.so.9.1.0").touch()
    (tmp_path / "libcudnn.so.9").symlink_to("libcudnn.so.9.1.0")
    command = [
        "run",
        *get_existing_options("0.4.30"),
        "-b",
        "time_run.*first",
        "-b",
        "track_library",
        "--skip-existing",
    ]
    result = tracker.run_asv(*command, code=2, LD_LIBRARY_PATH=str(tmp_path), **add_fake_cuda_plugin({}, tmp_path))
    assert "JAX cannot start the NVIDIA A40" in result.stderr

    def list_states():
        return [
            build_result.state
            for build_result in tracker.get_results("0.4.30").values()
            if build_result.state != "missing"
        ]

    assert list_states() == ["done", "skipped", "skipped"]
    (installation,) = next(iter(tracker.store.result_sets.values())).installations.values()
    assert (installation["driver"], installation["cuda"], installation["cuda_libraries"]) == (
        "550.54.15",
        12,
        ["libcudnn.so.9.1.0"],
    )
    tracker.run_asv(*command, **add_fake_cuda_plugin(get_mock_variables("cuda"), tmp_path))
    assert list_states() == ["done", "done", "done"]


@pytest.mark.parametrize("allocator", ["", "platform"])
def test_device_memory_excludes_padding_with_any_allocator(tracker, tmp_path, monkeypatch, allocator):
    install_fake_nvml(tmp_path / "site", monkeypatch, GPUS)
    tracker.write_module("counted", COUNTED_WORKLOAD)
    variables = add_fake_cuda_plugin(get_mock_variables("cuda"), tmp_path)
    tracker.run_asv(
        "run", *get_existing_options("0.4.30"), "-b", "gpu", XLA_PYTHON_CLIENT_ALLOCATOR=allocator, **variables
    )
    results = tracker.get_results("0.4.30")
    assert results["counted.Counted.peakmem_run('gpu')"].value == pytest.approx(3e6)
    assert results["counted.Counted.time_run('gpu')"].state == "done"
    assert ["-shell" in name for _, name in tracker.store.result_sets] == [bool(allocator)]


def test_doctor_reports_which_self_test_check_failed(tracker, tmp_path, monkeypatch):
    """The mock device has no memory statistics, and JAX 0.4.30 lacks some of the flags."""
    install_fake_nvml(tmp_path / "site", monkeypatch, GPUS)
    script = "from asv_jax.commands import cli, doctor; doctor._measure_detectable_ratios = lambda *_: {}; cli.main()"
    variables = add_fake_cuda_plugin(get_mock_variables("cuda"), tmp_path)
    output = run_command(
        tracker.directory, "python", "-c", script, "doctor", *get_existing_options("0.4.30"), code=1, **variables
    ).stdout
    rows = {line.split()[0]: line for line in output.splitlines() if line.startswith("  ")}
    assert [rows[name].split()[1] for name in ("Fork", "Memory", "Flags")] == ["ok", "FAILED", "ok"]
    assert "kept busy" in rows["Clock"]
    assert "scatter_determinism" in rows["Flags"]
    assert "JAX_USE_DIRECT_LINEARIZE" in rows["Flags"]
    assert "autotune" not in rows["Flags"]


def test_newest_release_accepts_all_of_explains_gpu_flags():
    """XLA parses them all on a CPU too, and ends the process at one that it does not know."""
    flags = " ".join(setting for setting in load_workarounds("gpu") if setting.startswith("--"))
    command = [get_release_python(NEWEST_VERSION), "-c", "import jax; jax.jit(lambda x: x + 1)(1)"]
    assert subprocess.run(command, env={"XLA_FLAGS": flags}).returncode == 0
    assert subprocess.run(command, env={"XLA_FLAGS": "--xla_gpu_no_such_flag"}, capture_output=True).returncode != 0


def test_jitted_gpu_cases_lower_for_cuda_on_the_newest_release(tmp_path):
    """Cases that need over a gigabyte are skipped: they differ from the rest only in size."""
    lowered = run_with_suite(NEWEST_VERSION, tmp_path, ROOT / "tests/data/lower_for_cuda.py", "1e9").splitlines()
    compiled = Suite.load_from(ROOT / "machines").find_matching(["time_compile.*'gpu'"])
    assert len(lowered) == sum(series.case_metadata.get("memory", 0) <= 1e9 for series in compiled) > 80
    assert "BatchedSolve gpu cusolver" in lowered
    assert [line for line in lowered if "card" in line] == ["Calibrate needs a card"]
