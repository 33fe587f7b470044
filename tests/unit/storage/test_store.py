import json
import random
import shutil
import subprocess

import pytest
from asv.results import Results
from support import CATALOGUE, ENVIRONMENT, record_simulated_run

from asv_jax.analysis.history import History
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.storage.records import SampleError
from asv_jax.storage.run_file import Sample
from asv_jax.storage.store import ResultStore
from asv_jax.suites.series import Suite
from asv_jax.system.hardware import Hardware
from bench.simulation import describe_benchmark

CASE_TIMES = {"a": [1, 5], "b": [2, None]}


@pytest.fixture
def results_directory(tracker):
    record_simulated_run(tracker.directory / "machines", CASE_TIMES)
    return tracker.directory / "machines"


def load_estimates(results_directory):
    store = ResultStore(results_directory)
    history = History(store.suite, store.result_sets["box", "jax-py3.12"])
    return {
        analysis.series.params["case"]: [
            result.value and round(result.value) for result in map(analysis.get_result, analysis.builds)
        ]
        for analysis in history.analyses
    }


def test_asv_reads_the_estimates_with_their_confidence_intervals(results_directory):
    store = ResultStore(results_directory)
    params = store.suite.benchmarks["m.W.time_run"]["params"]
    loaded = Results.load(str(results_directory / f"box/{CATALOGUE.releases[1].hash[:8]}-jax-py3.12.json"), "box")
    estimate = History(store.suite, store.result_sets["box", "jax-py3.12"]).analyses[0].get_result("0.4.25").estimate
    assert loaded.get_result_value("m.W.time_run", params) == [estimate.value, None]
    assert loaded.get_result_samples("m.W.time_run", params)[0] == estimate.samples
    assert loaded.get_result_stats("m.W.time_run", params)[0]["ci_99_b"] == estimate.high


def test_a_run_changes_no_other_runs_file(results_directory):
    before = {path: path.read_bytes() for path in results_directory.glob("*/runs/*")}
    record_simulated_run(results_directory, CASE_TIMES)
    after = {path: path.read_bytes() for path in results_directory.glob("*/runs/*")}
    assert (before.items() <= after.items(), len(after)) == (True, 2)


def test_a_run_that_fails_on_every_release_replaces_nothing(results_directory):
    record_simulated_run(results_directory, {"a": [None, None], "b": [None, None]})
    assert load_estimates(results_directory) == CASE_TIMES


def test_a_failure_on_one_release_persists_until_the_case_succeeds(results_directory):
    record_simulated_run(results_directory, {"a": [1, None], "b": [2, 3]})
    assert load_estimates(results_directory) == {"a": [1, None], "b": [2, 3]}
    record_simulated_run(results_directory, {"a": [1, 5], "b": [2, 3]})
    assert load_estimates(results_directory)["a"] == [1, 5]


def test_restoring_removed_parameters_keeps_every_case(results_directory):
    record_simulated_run(results_directory, {"new": [7, 7], "b": [2, None]})
    record_simulated_run(results_directory, {"new": [7, 7], "a": [1, 5], "b": [2, None]}, plan_options={"resume": True})
    assert load_estimates(results_directory) == {"new": [7, 7], **CASE_TIMES}
    assert len(list(results_directory.glob("*/runs/*"))) == 2


def test_results_of_edited_code_are_archived_until_the_edit_is_reverted(tracker, results_directory):
    record_simulated_run(results_directory, {"a": [9], "b": [9]}, version="2")
    assert load_estimates(results_directory) == {"a": [9, None], "b": [9, None]}
    assert "m.W@1" in tracker.run_asv_jax("report", code=3).stderr
    assert len(tracker.get_findings("-b", "m.W@", code=1)) == 2
    record_simulated_run(results_directory, {"a": [9]}, name="m.Renamed.time_run")
    assert "edited, renamed or removed" in tracker.run_asv_jax("report", "-b", "m.W.time_run", code=1).stderr
    record_simulated_run(results_directory, CASE_TIMES, plan_options={"resume": True})
    assert load_estimates(results_directory) == CASE_TIMES


def test_a_truncated_run_file_yields_a_subset_of_its_observations(results_directory):
    def load_observations():
        store = ResultStore(results_directory)
        series_records = [
            result_set.get_records(one)
            for result_set in store.result_sets.values()
            for one in store.suite.series.values()
        ]
        assert not store.damaged_paths
        return {observation for records in series_records for observation in records.observations}

    (path,), all_observations = results_directory.glob("*/runs/*"), load_observations()
    text, counts = path.read_bytes(), set()
    for length in range(0, len(text), 37):
        path.write_bytes(text[:length])
        assert load_observations() <= all_observations
        counts.add(len(load_observations()))
    assert len(counts) > 8


@pytest.mark.parametrize("seed", range(10))
def test_compacting_a_run_file_preserves_its_observations(tmp_path, seed):
    rng, store = random.Random(seed), ResultStore(tmp_path)
    series = list(Suite([describe_benchmark(values="abc")]).series.values())
    writer = store.start_run("box", ENVIRONMENT, quick=False)

    def create_sample(selected):
        results = {one.name: rng.choice([rng.random(), SampleError("failed", "no")]) for one in selected}
        return Sample(results, rng.random() * (rng.random() < 0.5), output=[1] if rng.random() < 0.1 else None)

    for _ in range(60):
        selected = rng.choice([series[:1], series[:2], series[2:]])
        writer.add_round(
            [(selected, [(build, create_sample(selected)) for build in rng.sample("xyz", rng.randint(1, 3))])]
        )
    size = writer.path.stat().st_size
    store.end_runs()
    assert ResultStore(tmp_path).result_sets["box", ENVIRONMENT.name].records == writer.result_set.records
    assert writer.path.stat().st_size < 0.9 * size


def test_a_bom_and_crlf_change_nothing(results_directory):
    (path,) = results_directory.glob("*/runs/*")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_estimates(results_directory) == CASE_TIMES


def test_a_damaged_run_file_is_read_without_being_modified(tracker, results_directory, capsys):
    (path,) = results_directory.glob("*/runs/*")
    path.write_text(damaged_text := f"<<<<<<< HEAD\n{path.read_text()}[]\n")
    assert load_estimates(results_directory) == CASE_TIMES
    assert path.name in capsys.readouterr().err
    assert "Nothing is removed" in tracker.run_asv("rm", "-y", "commit_hash=0.4.24", code=1).text
    assert path.read_text() == damaged_text


def test_a_newer_format_is_refused(results_directory):
    (results_directory / "box/runs/later.jsonl").write_text(json.dumps({"format": 3}) + "\n")
    with pytest.raises(UserError, match="Upgrade asv-jax"):
        ResultStore(results_directory).list_releases()


def test_rebuild_resolves_a_merge_of_two_identical_nodes(tracker, results_directory, tmp_path):
    record_simulated_run(tmp_path / "other", {"a": [5, 20], "b": [3, 3]}, releases=CATALOGUE.releases[1:3])
    shutil.copytree(tmp_path / "other", results_directory, dirs_exist_ok=True)
    conflicted = results_directory / f"box/{CATALOGUE.releases[1].hash[:8]}-jax-py3.12.json"
    conflicted.write_text(f"<<<<<<< HEAD\n{conflicted.read_text()}")
    assert load_estimates(results_directory)["a"] == [1, 5, 20]
    tracker.run_asv_jax("rebuild")
    assert json.loads(conflicted.read_text())["results"]["m.W.time_run"][0] == pytest.approx([5, 3], rel=0.01)
    assert "0 of asv's" in tracker.run_asv_jax("rebuild").stdout


def test_a_release_newer_than_the_catalogue_opens_offline(tracker):
    releases = [CATALOGUE.releases[-1], BuildSpec("9.0.0", "2031-01-01T00:00:00Z")]
    record_simulated_run(tracker.directory / "machines", {"a": [1, 5]}, releases=releases)
    assert tracker.get_findings(releases[0].name, "9.0.0")[0]["after"] == "9.0.0"
    tracker.run_asv("publish")
    assert (tracker.directory / "html/releases/9.0.0.html").exists()


def test_a_machine_name_is_rejected_for_different_hardware(results_directory):
    with pytest.raises(UserError, match="other hardware"):
        ResultStore(results_directory).register_machine(Hardware("Made up", 64, ()).describe_machine("box"))
    with pytest.raises(UserError, match="machine name"):
        Hardware("Made up", 2, ()).describe_machine("../out")


def test_machines_merge_through_git(tmp_path):
    def run_git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments], cwd=tmp_path, check=True
        )

    run_git("init", "-qb", "main")
    run_git("commit", "-qm", "start", "--allow-empty")
    for machine in ("one", "two"):
        run_git("checkout", "-qb", machine, "main")
        record_simulated_run(tmp_path / "machines", {"a": [1, 5]}, machine=machine)
        run_git("add", ".")
        run_git("commit", "-qm", machine)
    run_git("merge", "-qm", "both", "one")
    assert list(ResultStore(tmp_path / "machines").machines) == ["one", "two"]
