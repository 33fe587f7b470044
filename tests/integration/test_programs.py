"""The suite's own workloads. `test_asv.py` runs them all, and checks their outputs."""

from support import CATALOGUE, ROOT, run_with_suite

from asv_jax.suites.series import Suite

NEWEST = CATALOGUE.releases[-1].label


def load_program_series():
    return Suite.load_from(ROOT / "machines").find_matching([r"^programs\..*time_run\('cpu'"])


def test_each_whole_program_detects_a_wrong_output(tmp_path):
    owners = run_with_suite(NEWEST, tmp_path, ROOT / "tests/data/spoil_programs.py").split()
    assert sorted(owners) == sorted(series.benchmark_metadata["owner"] for series in load_program_series())
    assert len(owners) == 10


def test_the_whole_programs_represent_four_kinds_of_user():
    assert len({series.benchmark_metadata["stands_for"] for series in load_program_series()}) == 4


def test_peak_memory_is_in_bytes_on_macos_too(tmp_path):
    """There `ru_maxrss` counts bytes, where Linux counts kilobytes."""
    macos_script = (
        "import jax, resource, sys, types; sys.platform = 'darwin'; "
        "resource.getrusage = lambda _: types.SimpleNamespace(ru_maxrss=1 << 30); "
        "from benchmarks import overheads, paths; exec(overheads.KILOBYTES[sys.platform]); "
        "import os; os.environ['RESULT'] = sys.argv[1]; exec(paths.PROGRAM); print(peak)"
    )
    printed = run_with_suite(NEWEST, tmp_path, "-c", macos_script, tmp_path / "result")
    assert printed.split() == [str(1 << 20), str(1 << 30)]
