"""Commands do not modify the user's files, and `track` answers for the project as it is now."""

import gzip
import json
import math
import os
import re
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest
from support import ROOT, explain_with_one_flag, record_simulated_run, run_command, snapshot_directory

from asv_jax.suites import extras
from asv_jax.system.machine_lock import acquire_machine_lock

SLEEP_SCRIPT = """
import importlib, json, sys, time
sys.path.insert(0, "..")
def setup():
    seconds = importlib.import_module("shared").SCALE * json.load(open("config.json"))["seconds"]
    return lambda: time.sleep(seconds)
"""
# Its planned memory is one float32 matrix, whose size shows which version of the project was measured.
MATRIX_SCRIPT = """
import importlib, json, sys, jax, numpy
sys.path.insert(0, "..")
def setup():
    row_count = importlib.import_module("shared").SCALE * json.load(open("config.json"))["rows"]
    x, function = numpy.ones((row_count, row_count), "float32"), jax.jit(lambda x: (x @ x).sum())
    return lambda: function(x)
"""


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def run_track(directory, *options, code=3):
    """Return the measured values by method, and stderr."""
    process = run_command(directory, "asv-jax", "track", "nap.py", "0.5.0", "--format=json", *options, code=code)
    (row,) = json.loads(process.stdout)["history"]
    return {re.search(r"(\w+)\(", name)[1]: value for name, value in row["values"].items()}, process.stderr


def test_a_project_that_writes_checkpoints_is_left_unchanged(tmp_path):
    project = write_files(
        tmp_path / "p", {"model.ckpt": "m", "train.log": "l", "logs/a": "", "ckpt/1": "", "ckpt/2": ""}
    )
    shutil.copy(ROOT / "tests/data/writes_checkpoints.py", project / "train.py")
    before = snapshot_directory(project)
    assert "runs train.py many times" in run_command(project, "asv-jax", "track", "train.py", "0.5.0", code=3).stderr
    (project / "train-jax.svg").unlink()
    run_command(project, "asv-jax", "explain", "train.py", "0.5.0", "-o", tmp_path / "why")
    assert snapshot_directory(project) == before


@pytest.fixture(scope="module")
def explanation(tmp_path_factory):
    """The result of `explain --profile` on a file that writes into its project on import."""
    tmp_path = tmp_path_factory.mktemp("explanation")
    text = """
import pathlib, time, jax
LOG = pathlib.Path(__file__).with_name("train.log")
assert LOG.read_text() == "empty"
LOG.write_text("written on import")
def setup():
    double = jax.jit(lambda x: 2 * x)
    return lambda: (time.sleep(0.02 if jax.__version__ == "0.12.2" else 0.002), double(1.0))
"""
    project = write_files(tmp_path / "secret-directory", {"train.py": text, "train.log": "empty"})
    before = snapshot_directory(project)
    process = explain_with_one_flag(project, "train.py", "0.12.1", "0.12.2", "--profile", "-o", tmp_path / "why")
    return SimpleNamespace(
        stdout=process.stdout, before=before, after=snapshot_directory(project), output=tmp_path / "why"
    )


def test_the_reproducer_leaves_the_project_unchanged(explanation):
    assert "so it shows the change" in explanation.stdout
    assert explanation.after == explanation.before


def test_attachments_contain_no_path_or_host_name(explanation):
    attachments = [path for path in explanation.output.rglob("*") if path.is_file()]
    assert sum(path.suffix == ".pb" for path in attachments) == 2
    private = rf'secret-directory|{re.escape(os.path.expanduser("~/"))}|[\0-\x20"]{socket.gethostname()}\b'  # noqa: PTH111
    for path in attachments:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not re.search(private.encode(), data), path


def get_row_count(values):
    return round(math.sqrt(values["track_planned_memory"] / 4), -1)


def test_track_reuses_results_only_when_resuming_the_same_project(tmp_path):
    files = {"shared.py": "SCALE = 1", "one/nap.py": MATRIX_SCRIPT, "one/config.json": '{"rows": 40}'}
    project = write_files(tmp_path, files) / "one"
    assert get_row_count(run_track(project)[0]) == 40
    write_files(tmp_path, {"shared.py": "SCALE = 2"})
    assert get_row_count(run_track(project)[0]) == 80
    write_files(project, {"config.json": '{"rows": 50}'})
    last_values = run_track(project)[0]
    assert get_row_count(last_values) == 100
    other_project = write_files(tmp_path / "two", {"nap.py": MATRIX_SCRIPT, "config.json": '{"rows": 30}'})
    values, stderr = run_track(other_project, "--resume")
    assert (get_row_count(values), "Nothing is reused" in stderr) == (60, True)
    with acquire_machine_lock():  # reading stored results waits for no other run
        values, stderr = run_track(project, "--resume")
    assert (values, "Reusing the last run's results for 0.5.0" in stderr) == (last_values, True)


@pytest.mark.parametrize("option", ["--again", "--resume"])
def test_a_failure_disappears_once_its_cause_is_fixed(tmp_path, option):
    project = write_files(tmp_path, {"shared.py": "SCALE = 1", "one/nap.py": SLEEP_SCRIPT}) / "one"
    assert run_track(project, code=2)[0]["time_run"] is None
    write_files(project, {"config.json": '{"seconds": 0.001}'})
    assert run_track(project, option)[0]["time_run"] >= 0.001


def test_the_answer_is_printed_though_nothing_can_be_saved(tmp_path):
    """Root may write anywhere, but not below a file."""
    project = (
        write_files(
            tmp_path, {"shared.py": "SCALE = 1", "one/nap.py": SLEEP_SCRIPT, "one/config.json": '{"seconds": 0}'}
        )
        / "one"
    )
    process = run_command(project, "asv-jax", "track", "nap.py", "0.5.0", "--chart", "nap.py/chart.svg", code=3)
    assert ("0.5.0 " in process.stdout, "Chart:" in process.stdout, "chart was not saved" in process.stderr) == (
        True,
        False,
        True,
    )
    process = run_command(project, "asv-jax", "explain", "nap.py", "0.5.0", "-o", "nap.py/why", code=2)
    assert ("# nap.py in JAX 0.5.0" in process.stdout, "could not be saved" in process.stderr) == (True, True)


def test_building_a_checkout_leaves_its_git_index_unchanged(tmp_path, private_cache):
    setup = (
        "import setuptools, subprocess\nsubprocess.run(['git', 'status'])\nsetuptools.setup(name='lib', version='1')"
    )
    checkout = write_files(tmp_path / "lib", {"setup.py": setup, "lib.py": ""})
    subprocess.run("git init -q && git add .", shell=True, cwd=checkout, check=True)
    before = snapshot_directory(checkout)
    extras.collect_requirements(checkout / "lib.py", [str(checkout)], "3.12")
    assert snapshot_directory(checkout) == before


def test_publish_replaces_only_its_own_files(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5, 5]})
    user_files = {
        ".git/HEAD": "ref",
        ".nojekyll": "",
        "about.html": "me",
        "releases/notes.html": "",
        "graphs/my.json": "1",
    }
    site = write_files(tracker.directory / "html", user_files)
    tracker.run_asv("publish")
    shutil.copy(site / "releases/0.4.26.html", site / "releases/copied.html")
    tracker.run_asv("rm", "-y", "commit_hash=0.4.26")
    tracker.run_asv("publish")
    assert {name: (site / name).read_text() for name in user_files} == user_files
    assert sorted(page.stem for page in (site / "releases").iterdir()) == ["0.4.24", "0.4.25", "copied", "notes"]
    assert not (site / ".gitignore").exists()  # or the chart library would not reach the pages branch

    before = snapshot_directory(write_files(site, {"compare.html": "my own", ".gitignore": "*.swp"}))
    assert "compare.html" in tracker.run_asv("publish", code=1).text
    assert snapshot_directory(site) == before
    (site / "compare.html").unlink()
    tracker.run_asv("publish")
    assert (site / ".gitignore").read_text() == "*.swp"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("branch=*", "Use: arch, benchmark, commit_hash"), ("commit=v0.4.24", "no key 'commit'"), ("os=x", "No result")],
)
def test_rm_rejects_an_unmatched_pattern(tracker, pattern, message):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]})
    before = tracker.read_files()
    assert message in tracker.run_asv("rm", "-y", pattern, code=1).text
    assert tracker.read_files() == before
