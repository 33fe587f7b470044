"""A run file is complete without any other file, and an invalid value in one is reported."""

import json
import shutil

import pytest
from support import record_simulated_run

REGRESSION_TIMES = {"a": [1, 5]}


def list_findings(tracker):
    return sorted((finding["benchmark"], round(finding["ratio"])) for finding in tracker.get_findings(code=1))


def merge_results(ours, theirs):
    """Merge as git does if the conflict in benchmarks.json is resolved with `--ours`."""
    shutil.copytree(theirs, ours, dirs_exist_ok=True, ignore=shutil.ignore_patterns("benchmarks.json"))


def edit_lines(path, edit):
    lines = list(map(json.loads, path.read_text().splitlines()))
    for line in lines:
        edit(line)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def directories(tracker, tmp_path):
    return tracker.directory / "machines", tmp_path / "clone"


@pytest.mark.parametrize("has_descriptions", [True, False])
def test_a_benchmark_that_another_clone_added_keeps_its_findings(tracker, directories, has_descriptions):
    record_simulated_run(directories[0], REGRESSION_TIMES)
    record_simulated_run(directories[1], {"a": [1, 9]}, name="m.Theirs.time_run")
    if not has_descriptions:  # as earlier versions wrote side format 2
        edit_lines(*directories[1].glob("*/runs/*"), lambda line: line.pop("descriptions", None))
    merge_results(*directories)
    expected = [("m.Theirs.time_run('a', 'cpu')", 9), ("m.W.time_run('a', 'cpu')", 5)]
    assert list_findings(tracker) == expected
    tracker.run_asv_jax("rebuild")
    assert "m.Theirs.time_run" in json.loads((directories[0] / "benchmarks.json").read_text())
    assert list_findings(tracker) == expected


def test_a_case_that_another_clone_added_keeps_its_findings(tracker, directories):
    record_simulated_run(directories[0], REGRESSION_TIMES)
    record_simulated_run(directories[1], {"b": [1, 9]})
    merge_results(*directories)
    assert list_findings(tracker) == [("m.W.time_run('a', 'cpu')", 5), ("m.W.time_run('b', 'cpu')", 9)]


def test_a_benchmark_that_another_clone_edited_shows_its_new_results(tracker, directories):
    record_simulated_run(directories[0], REGRESSION_TIMES)
    shutil.copytree(*directories)
    record_simulated_run(directories[1], {"a": [1, 9]}, version="2")
    merge_results(*directories)
    assert list_findings(tracker) == [("m.W.time_run('a', 'cpu')", 9)]


def test_a_case_that_was_removed_from_params_stays_hidden(tracker, directories):
    record_simulated_run(directories[0], {**REGRESSION_TIMES, "b": [1, 9]})
    for _ in range(2):
        record_simulated_run(directories[0], REGRESSION_TIMES)
        assert list_findings(tracker) == [("m.W.time_run('a', 'cpu')", 5)]


def test_the_results_are_rebuilt_from_a_run_file_alone(tracker, directories):
    record_simulated_run(directories[1], REGRESSION_TIMES)
    shutil.copytree(directories[1] / "box/runs", directories[0] / "box/runs")
    tracker.run_asv_jax("rebuild")
    rebuilt, original = (
        {path.name: path.read_text() for path in directory.rglob("*.json")} for directory in directories
    )
    assert rebuilt == original


@pytest.mark.parametrize("value", [-1, 0, float("nan"), float("inf"), 1e308])
def test_one_invalid_value_changes_no_finding(tracker, directories, value):
    record_simulated_run(
        directories[0], {"a": [1, 5], "b": [0.01, 0.01]}, cliffs=[("a", "b")], plan_options={"min_rounds": 20}
    )
    expected = [(finding["benchmark"], finding["kind"]) for finding in tracker.get_findings()]
    (path,), edited = directories[0].glob("*/runs/*"), set()

    def replace_first_values(line):
        for name in line.get("values", {}).keys() - edited:
            line["values"][name][0] = value
            edited.add(name)

    edit_lines(path, replace_first_values)
    process = tracker.run_asv_jax("report", "--format=json", code=1)
    assert [(finding["benchmark"], finding["kind"]) for finding in json.loads(process.stdout)["findings"]] == expected
    assert (path.name in process.stderr) == (value != 0)


def test_a_damaged_run_file_makes_the_report_inconclusive(tracker, directories):
    record_simulated_run(directories[0], {"a": [1, 1]})
    (path,) = directories[0].glob("*/runs/*")
    path.write_text(path.read_text() + "<<<<<<< HEAD\n")
    tracker.run_asv_jax("report", code=3)
