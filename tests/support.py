"""Trackers driven through the real commands, and simulated histories for the unit tests."""

import json
import math
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import asv_runner
import pytest

from asv_jax.analysis.history import History
from asv_jax.builds.catalogue import COMMITTED_CATALOGUE_PATH, Catalogue, read_releases
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.plugin import result_files
from asv_jax.sampling.policy import SamplingPlan
from asv_jax.storage.records import Observations, SeriesRecords
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Suite
from asv_jax.system.hardware import Hardware
from bench.simulation import SimulatedMachine, describe_benchmark, measure_builds

ROOT = Path(__file__).parent.parent
KNOWN_REGRESSIONS_DIRECTORY = ROOT / "tests/data/known_regressions"
BIN = Path(sys.executable).parent
CATALOGUE = Catalogue(read_releases(COMMITTED_CATALOGUE_PATH))
ENVIRONMENT = PinnedEnvironment("jax-py3.12", "3.12")
NO_INDEX = {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple", "UV_HTTP_RETRIES": "0", "UV_NO_CACHE": "1"}
COARSE_FACTOR_OPTION = "--factor=2"  # for a large change, so that no time goes into ruling out small ones beside it

# Sleeps, so that its verdicts do not depend on the machine: 0.5.0 is ten times slower.
SLEEP_SUITE = """
import time, jax

class Sleep:
    params = ["steady", "slower"]
    param_names = ["case"]

    def time_run(self, case):
        time.sleep(0.02 if (case, jax.__version__) == ("slower", "0.5.0") else 0.002)
"""


def find_program(*names):
    """Return the path of a program that CI must have, and that a developer may lack."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    path = next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path


def run_command(directory, name, *arguments, code=0, programs=BIN, **variables):
    command = [programs / name, *map(str, arguments)]
    process = subprocess.run(
        command, cwd=directory, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    process.text = process.stdout + process.stderr
    assert "Traceback" not in process.text or "--show-stderr" in arguments, process.text
    assert code is None or process.returncode == code, process.text
    return process


def explain_with_one_flag(directory, *arguments):
    """Run `explain` with a single workaround flag, because trying every flag takes most of its time."""
    imports = "from asv_jax.commands import cli; from asv_jax.commands.explain import experiments"
    one_flag = "experiments.load_workarounds = lambda device: ['--xla_cpu_use_thunk_runtime=false']"
    script = f"{imports}; {one_flag}; cli.main()"
    return run_command(directory, "python", "-P", "-c", script, "explain", *arguments)


def run_with_suite(release, scratch_directory, *arguments):
    """Run the Python of `release` with the suite importable, as in a worker, and return its stdout."""
    (scratch_directory / "asv_runner").symlink_to(asv_runner.__path__[0])
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'src'}:{scratch_directory}", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output([get_release_python(release), *arguments], env=variables, text=True)


def snapshot_directory(directory, max_size=math.inf):
    """Return everything below `directory`: each path's mode, and a file's bytes, or its size above `max_size`."""

    def read_file(path):
        return path.read_bytes() if path.stat().st_size <= max_size else path.stat().st_size

    return {path: (path.lstat().st_mode, path.is_file() and read_file(path)) for path in directory.rglob("*")}


class Tracker:
    def __init__(self, directory, **settings):
        self.directory = directory
        (directory / "benchmarks").mkdir(parents=True)
        (directory / "benchmarks/__init__.py").touch()
        self.configure(**settings)

    def configure(self, **settings):
        config = json.loads((ROOT / "asv.conf.json").read_text())
        (self.directory / "asv.conf.json").write_text(json.dumps(config | settings))

    def write_module(self, module, text):
        (self.directory / f"benchmarks/{module}.py").write_text(textwrap.dedent(text))

    def copy_modules(self, *modules):
        for module in modules:
            shutil.copy(ROOT / f"benchmarks/{module}.py", self.directory / "benchmarks")

    def run_asv(self, *arguments, **options):
        return run_command(self.directory, "asv", *arguments, **options)

    def run_asv_jax(self, *arguments, **options):
        return run_command(self.directory, "asv-jax", *arguments, **options)

    def get_findings(self, *releases, code=None):
        return json.loads(self.run_asv_jax("report", *releases, "--format", "json", code=code).stdout)["findings"]

    @property
    def store(self):
        return ResultStore(self.directory / "machines")

    def get_results(self, release):
        store = self.store
        (result_set,) = [result_set for result_set in store.result_sets.values() if release in result_set.releases]
        history = History(store.suite, result_set)
        return {name: history.get_analysis(series).get_result(release) for name, series in store.suite.series.items()}

    def read_files(self, directory="machines"):
        return {path: path.read_bytes() for path in (self.directory / directory).rglob("*") if path.is_file()}


def get_release_python(release):
    with ENVIRONMENT.lease_installation(CATALOGUE.find_release(release)) as installation:
        return installation.python


def create_series_records(observations):
    records = SeriesRecords()
    for run, *fields in observations:
        records.add_observations(Observations(run, *([field] for field in fields)))
    return records


def record_simulated_run(
    directory, true_values, machine="box", releases=None, plan_options=None, source=None, **description
):
    """Add a run of the real scheduler to a store. Each case has the given times on successive releases.

    None is a crash. `plan_options` and `source` hold settings for the run and for the simulated machine.
    """
    store = ResultStore(directory)
    store.descriptions.replace_suite(
        Suite([describe_benchmark(values=list(true_values), **description)]), store.has_values
    )
    store.register_machine(Hardware("Made up", 2, ()).describe_machine(machine))
    releases = releases or CATALOGUE.releases[: len(next(iter(true_values.values())))]
    builds = [release.label for release in releases]
    truth = {case: dict(zip(builds, values, strict=True)) for case, values in true_values.items()}
    writer = store.start_run(machine, ENVIRONMENT, quick=False)
    plan = SamplingPlan(**{"builds": builds, **(plan_options or {})})
    history = measure_builds(SimulatedMachine(truth, **(source or {})), store.suite, writer, plan, releases=releases)
    result_files.rebuild_result_files(store, store.modified_result_sets)
    return history
