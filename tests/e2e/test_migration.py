"""All of machines/ as version 0.1.0 wrote it, in side format 1, with the findings that it reported then."""

import itertools
import json
import lzma
import shutil
import tarfile

import pytest
from support import ROOT, Tracker

from asv_jax.analysis.history import History
from asv_jax.reporting.report import serialize_finding
from asv_jax.storage.store import ResultStore


@pytest.fixture(scope="module")
def format_1_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(ROOT / "tests/data/machines_format_1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "machines"


def load_histories(directory):
    store = ResultStore(directory)
    by_machine = {machine: History(store.suite, result_set) for (machine, _), result_set in store.result_sets.items()}
    assert not store.damaged_paths
    return by_machine


def list_findings(by_machine):
    return [
        serialize_finding(finding) for history in by_machine.values() for finding in history.analyse_history().findings
    ]


@pytest.fixture(scope="module")
def histories(format_1_directory):
    return load_histories(format_1_directory)


def test_conversion_preserves_every_result(format_1_directory, histories):
    sample_count = 0
    for side_path in format_1_directory.glob("*/*.state"):
        side, result = (json.loads(path.read_text()) for path in (side_path, side_path.with_suffix(".json")))
        history, build = histories[side_path.parent.name], side["release"]["version"]
        assert history.result_set.installations[build] == list(side["installs"].values())[-1]
        for benchmark, cells in result["results"].items():
            row = dict(zip(result["result_columns"], cells, strict=True))
            for index, values in enumerate(itertools.product(*row["params"])):
                if metadata := side["cases"][benchmark].get(", ".join(values)):
                    analysis = history.get_analysis(history.suite.series[f"{benchmark}({', '.join(values)})"])
                    build_result = analysis.get_result(build)
                    assert (build_result.state, build_result.reason) == (metadata["state"], metadata.get("reason", ""))
                    screened = (row["samples"] or {index: None})[index] or []
                    assert (build_result.estimate.samples if build_result.estimate else [])[: len(screened)] == screened
                    sample_count += len(screened)
    assert sample_count == 36_270


def test_conversion_preserves_every_confirmed_finding(histories):
    expected = json.loads(lzma.decompress((ROOT / "tests/data/findings_format_1.json.xz").read_bytes()))
    keys = ("machine", "benchmark", "kind", "before", "after", "sibling")
    actual = [[finding[key] for key in keys] for finding in list_findings(histories)]
    assert len(expected) > 700
    assert [row for row in expected if row not in actual and row[2] != "cliff"] == []
    # Format 1 did not confirm cliffs. A cliff's first release can differ, since the estimates now use every sample.
    assert {(*row[:3], row[5]) for row in expected} <= {(*row[:3], row[5]) for row in actual}


def test_screenings_do_not_connect_builds(histories):
    history = histories["amd-epyc-26-2-2cpu"]
    imports = history.get_analysis(history.suite.series["overheads.Import.time_run('cpu')"])
    assert not imports.compare_builds("0.9.0", "0.12.2").is_change
    upgrade = history.analyse_upgrade(*map(history.result_set.releases.get, ("0.9.0", "0.12.2")))
    stencil = [finding for finding in upgrade.findings if finding.series.name == "kernels.StencilSum.time_run('cpu')"]
    assert "regression" in [finding.kind for finding in stencil]


def test_rediscovery_after_conversion_changes_no_finding(format_1_directory, histories, tmp_path):
    tracker = Tracker(tmp_path / "t", benchmark_dir=str(ROOT / "benchmarks"))
    shutil.copytree(format_1_directory, tracker.directory / "machines")
    assert "are archived" not in tracker.run_asv("run", "0.5.0", "--no-pull", "-b", "just-discover").text
    tracker.run_asv_jax("rebuild")
    assert not list(tracker.directory.glob("machines/*/*.state"))
    assert list_findings(load_histories(tracker.directory / "machines")) == list_findings(histories)


@pytest.mark.parametrize("suffix", [".json", ".state"])
def test_a_damaged_file_is_reported_without_being_modified(format_1_directory, tracker, suffix):
    shutil.copytree(format_1_directory, tracker.directory / "machines", ignore=shutil.ignore_patterns("amd-epyc-26-*"))
    path = next(tracker.directory.glob("machines/*/*.state")).with_suffix(suffix)
    path.write_text(damaged_text := f"<<<<<<< HEAD\n{path.read_text()}")
    assert path.name in tracker.run_asv_jax("rebuild").stderr
    assert path.read_text() == damaged_text
    assert len(tracker.store.list_releases()) == 2
