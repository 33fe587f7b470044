"""Checkouts, commits, nightlies, variations and libraries, through the real commands. The cases mostly sleep."""

import json
import re
import shutil

import pytest
from repositories import build_wheel, create_repository, run_git, serve_directory
from support import (
    CATALOGUE,
    COARSE_FACTOR_OPTION,
    KNOWN_REGRESSIONS_DIRECTORY,
    ROOT,
    SLEEP_SUITE,
    explain_with_one_flag,
    get_release_python,
    run_command,
    snapshot_directory,
)

from asv_jax.builds.base import BuildUnsupportedError
from asv_jax.builds.pinned import PinnedEnvironment
from asv_jax.suites import extras

USER_FILES = ROOT / "tests/data/user_files"
SLEEP_SCRIPT = "import time, jax\ndef setup():\n    return lambda: time.sleep(getattr(jax, 'DELAY', 0.002))\n"
SLEEP_BY_VARIABLE_SCRIPT = "import os, time\ndef time_delay():\n    time.sleep(float(os.environ.get('DELAY', 0.002)))"
FIRST_SLOW_COMMIT, BROKEN_COMMITS = 137, {*range(95, 106), 150, 199, 200}


def get_jax_directory(release):
    return next(get_release_python(release).parents[1].glob("lib/*/site-packages/jax"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """0.5.0 and 200 commits after it, of which one is slow and some do not import."""
    directory = tmp_path_factory.mktemp("clone") / "my jax"
    shutil.copytree(get_jax_directory("0.5.0"), directory / "jax", ignore=shutil.ignore_patterns("__pycache__"))
    create_repository(directory, {})
    run_git(directory, "tag", "jax-v0.5.0")
    start = (directory / "jax/__init__.py").read_text()
    for number in range(1, 201):
        delay, crash = f"DELAY = {0.02 if number >= FIRST_SLOW_COMMIT else 0.002}", "1 / 0" * (number in BROKEN_COMMITS)
        (directory / "jax/__init__.py").write_text(f"{start}\n{delay}\n{crash}\n# {number}\n")
        run_git(directory, "commit", "--quiet", "--all", "--message", f"Change *{number}*")
    run_git(directory, "tag", "jax-v0.5.1")
    return directory


def get_run_findings(result):
    return [finding for finding in json.loads(result.stdout)["findings"] if finding["metric"] == "run"]


def test_explain_bisects_to_the_commit_skipping_broken_ones(checkout, tmp_path):
    (tmp_path / "delay.py").write_text(SLEEP_SCRIPT.replace("0.002", "0.02 if jax.__version__ == '0.5.1' else 0.002"))
    before, slow = snapshot_directory(checkout), run_git(checkout, "rev-parse", f"main~{200 - FIRST_SLOW_COMMIT}")
    report = explain_with_one_flag(tmp_path, "delay.py", "0.5.0", "0.5.1", "--repo", checkout).stdout
    assert report.splitlines()[0].endswith(f"than in 0.5.0, because of commit {slow[:10]}")
    assert (
        rf"first bad commit is **[{slow[:10]}](https://github.com/jax-ml/jax/commit/{slow}) Change \*137\***" in report
    )
    assert f"Against {run_git(checkout, 'rev-parse', f'{slow}^')[:10]}, the commit before it" in report
    assert "That is confirmed" in report
    assert snapshot_directory(checkout) == before


def test_a_checkout_is_compared_with_its_merge_base_from_inside_itself(checkout, tmp_path):
    run_git(tmp_path, "clone", "--quiet", "--branch", "jax-v0.5.0", checkout, "mine")
    local_copy = tmp_path / "mine"
    start = run_git(local_copy, "rev-parse", "HEAD")[:10]
    with (local_copy / "jax/__init__.py").open("a") as file:
        file.write("DELAY = 0.02\n")
    (local_copy / "delay.py").write_text(SLEEP_SCRIPT + "assert 'mine' not in jax.__file__")
    before = snapshot_directory(local_copy)
    result = run_command(
        local_copy, "asv-jax", "track", "delay.py", ".", "--format=json", "--chart", tmp_path / "chart.svg", code=1
    )
    (finding,) = get_run_findings(result)
    assert (finding["before"], finding["after"][:16], finding["kind"]) == (start, f"{start}+edits", "regression")
    assert [build["jaxlib"] for build in json.loads(result.stdout)["builds"]] == ["0.5.0", "0.5.0"]
    assert snapshot_directory(local_copy) == before


def test_nightly_is_compared_with_a_release_outside_the_history(tracker, tmp_path):
    source = get_jax_directory("0.5.0")
    files = {f"jax/{path.relative_to(source)}": path.read_bytes() for path in source.rglob("*.py")}
    files["jax/__init__.py"] += b"DELAY = 0.02\n"
    build_wheel(tmp_path / "index/jax", "jax", "0.5.1.dev20250201", files)
    tracker.write_module("delay", "import time, jax\ndef time_delay():\n    time.sleep(getattr(jax, 'DELAY', 0.002))")
    with serve_directory(tmp_path / "index") as url:
        measured = tracker.run_asv("continuous", "v0.5.0", "nightly", code=1, ASV_JAX_NIGHTLY_INDEX=url).stdout
        assert measured in tracker.run_asv("compare", "v0.5.0", "nightly", ASV_JAX_NIGHTLY_INDEX=url).stdout
    assert re.search(r"After <0\.5\.1\.dev20250201>.*\| \+ .*dev20250201 ran on jaxlib 0\.5\.0", measured, re.DOTALL)
    assert not tracker.store.result_sets
    assert "no results" in tracker.run_asv_jax("report", code=2).stderr
    assert url.encode() not in b"".join(tracker.read_files().values())


def test_two_existing_environments_get_a_confirmed_verdict(tracker, tmp_path):
    tracker.write_module("sleep", SLEEP_SUITE)
    environment_options = [
        argument for release in ("0.4.30", "0.5.0") for argument in ("-E", f"existing:{get_release_python(release)}")
    ]
    tracker.run_asv("run", *environment_options, "-b", "slower")
    assert [(finding["before"], finding["after"]) for finding in tracker.get_findings("0.4.30", "0.5.0", code=1)] == [
        ("0.4.30", "0.5.0")
    ]

    (tmp_path / "python").write_text(f'#!/bin/sh\nDELAY=0.02 exec "{get_release_python("0.5.0")}" "$@"')
    (tmp_path / "python").chmod(0o755)
    tracker.write_module("delay", SLEEP_BY_VARIABLE_SCRIPT)
    table = tracker.run_asv(
        "run", *environment_options[2:], "-E", f"existing:{tmp_path / 'python'}", "-b", "time_delay"
    ).stdout
    assert re.search(r"After <0\.5\.0 in environment 2>.*\| \+ ", table, re.DOTALL)


def test_compare_compares_two_matrix_environments(tracker):
    tracker.write_module("delay", SLEEP_BY_VARIABLE_SCRIPT)
    tracker.configure(matrix={"env": {"DELAY": ["0.002", "0.02"]}})
    assert "asv continuous v0.5.0 v0.5.0" in tracker.run_asv("compare", "v0.5.0", "v0.5.0", code=1).text
    tracker.run_asv("run", "v0.5.0", "--no-pull")
    assert re.search(r"\| \+ .* \| (9|10)\.\d\d +\| delay", tracker.run_asv("compare", "v0.5.0", "v0.5.0").stdout)
    slow_first = ("-E", "jax-py3.12-DELAY0.02", "-E", "jax-py3.12-DELAY0.002")
    assert "1 improvement" in tracker.run_asv("compare", "v0.5.0", "v0.5.0", *slow_first).stdout


def test_try_compares_each_variation_with_the_baseline(tmp_path):
    flag = "XLA_FLAGS=--xla_cpu_use_thunk_runtime=false"
    shutil.copy(KNOWN_REGRESSIONS_DIRECTORY / "while_scalar.py", tmp_path)
    try_options = ("--try", flag, "--try", "numpy==2.0.2", "--factor=3", "--format=json")
    result = run_command(tmp_path, "asv-jax", "track", "while_scalar.py", "v0.5.0", *try_options)
    (finding,) = get_run_findings(result)
    assert (finding["kind"], finding["before"], finding["after"]) == ("improvement", "0.5.0", f"0.5.0 with {flag}")
    assert finding["ratio"] < 0.1
    assert [row["state"] for row in json.loads(result.stdout)["history"]] == ["done"] * 3


def test_sweep_finds_an_injected_regression_skipping_incompatible_versions(tmp_path):
    shutil.copy(USER_FILES / "library_is_to_blame.py", tmp_path)
    options = ("--sweep", "equinox>=0.11.4,<=0.11.12,!=0.11.6,!=0.11.8,!=0.11.9,!=0.11.10,!=0.11.11", "--bisect")
    options += (COARSE_FACTOR_OPTION, "--format=json")
    result = run_command(tmp_path, "asv-jax", "track", "library_is_to_blame.py", "0.4.33", *options, code=1)
    assert [(finding["before"], finding["after"]) for finding in get_run_findings(result)] == [
        ("equinox 0.11.4", "equinox 0.11.5")
    ]
    last = json.loads(result.stdout)["history"][-1]
    assert (last["release"], last["state"], "jax>=0.4.38" in last["reason"]) == ("equinox 0.11.12", "skipped", True)


def test_explain_attributes_a_regression_to_the_library(tmp_path):
    shutil.copy(USER_FILES / "library_is_to_blame.py", tmp_path)
    report = explain_with_one_flag(tmp_path, "library_is_to_blame.py", "0.4.31", "0.4.33", "--with", "equinox").stdout
    assert re.fullmatch(r"# .* slower with equinox 0\.11\.5 than with 0\.11\.4", report.splitlines()[0])
    assert "Libraries that moved: equinox 0.11.4 → 0.11.7" in report


def test_pinned_library_relaxes_the_cutoff_only_for_its_dependencies(tmp_path):
    library_wheel = build_wheel(tmp_path, "mine", "1", {"mine.py": ""}, requires=["six>=1.17", "wadler-lindig"])
    requirements = extras.collect_requirements(tmp_path, [str(library_wheel), "attrs"], "3.12")
    with PinnedEnvironment("test", "3.12", extras=requirements).lease_installation(
        CATALOGUE.find_release("0.4.30")
    ) as installation:
        assert {"six": "1.17.0", "attrs": "23.2.0", "numpy": "2.0.0"}.items() <= installation.packages.items()
        assert "wadler-lindig" in installation.packages


def test_library_build_failure_is_not_reported_as_a_network_error(tmp_path):
    (tmp_path / "setup.py").write_text("raise RuntimeError('no compiler here')")
    with pytest.raises(BuildUnsupportedError, match=r"does not build.*no compiler here"):
        extras.resolve_requirement(str(tmp_path), "3.12")
