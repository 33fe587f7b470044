"""Files as users have them, on real releases. Each assertion is the answer that plain Python gives."""

import json
import shutil
import subprocess
import textwrap

import pytest
from support import (
    COARSE_FACTOR_OPTION,
    ROOT,
    explain_with_one_flag,
    get_release_python,
    run_command,
    snapshot_directory,
)

USER_FILES = ROOT / "tests/data/user_files"
LOOP_REGRESSION_PAIR = ("0.4.31", "0.4.33")  # between which loops and scatters got far slower


def run_track(directory, name, *arguments, code, text=None, after=()):
    if text:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    elif (USER_FILES / name).exists():
        shutil.copy(USER_FILES / name, directory)
    return json.loads(
        run_command(directory, "asv-jax", "track", name, *arguments, "--format=json", *after, code=code).stdout
    )


def get_regression_ratios(result, metric="run"):
    return {f["case"]: f["ratio"] for f in result["findings"] if (f["kind"], f["metric"]) == ("regression", metric)}


def get_values(result, part, row=-1):
    return [value for name, value in result["history"][row]["values"].items() if part in name]


def test_a_regression_in_a_training_script_is_attributed_to_its_function(tmp_path):
    result = run_track(
        tmp_path,
        "train.py",
        *LOOP_REGRESSION_PAIR,
        COARSE_FACTOR_OPTION,
        code=1,
        after=["--", "--steps", "2", "--edges", "200000"],
    )
    assert result["headline"].startswith("`aggregate` runs ")
    assert "slower in 0.4.33" in result["headline"]
    assert get_regression_ratios(result)["aggregate"] > 10
    assert (get_values(result, "track_calls"), get_values(result, "track_compiles")) == ([2, 2, 2], [1, 1, 1])
    assert get_values(result, "Rest.time_run")[0] < get_values(result, "Script.time_run")[0]
    assert [(shown["release"], "loss: " in shown["text"]) for shown in result["printed"]] == [
        (r, True) for r in LOOP_REGRESSION_PAIR
    ]
    assert (result["output_changes"], result["newest_unaffected"]) == ([], "0.4.31")


@pytest.mark.parametrize(
    ("name", "pattern", "case", "min_ratio"),
    [
        ("self_timed.py", "^run$", "run", 4),
        ("timeit_magic.py", "timeit", "%timeit jax.block_until_ready(run(200_000))", 4),
        ("test_countdown.py", "", "test_countdown", 4),
        ("asv_class.py", "", "Countdown.time_loop", 4),
        ("timed_cell.ipynb", "cell 2", "cell 2: jax.block_until_ready(run(20_000_000))", 3),
        ("google_benchmark_file.py", "", "segment_sum", 20),
    ],
)
def test_the_slow_case_is_found_in_each_file_type(tmp_path, name, pattern, case, min_ratio):
    assert (
        get_regression_ratios(
            run_track(tmp_path, name, *LOOP_REGRESSION_PAIR, "--bench", pattern, COARSE_FACTOR_OPTION, code=1)
        )[case]
        > min_ratio
    )


SCRIPT = """
    import functools, time, jax, jax.numpy as jnp, numpy as np

    class Model:
        @functools.partial(jax.jit, static_argnums=0)
        def step(self, x):
            return jnp.tanh(x)

    x, model = np.ones(4, "float32"), Model()
    for _ in range(3):
        model.step(x)
    jax.lax.scan(lambda c, y: (c + y, c), 0.0, x)
    ahead = jax.jit(jnp.cumsum).lower(x).compile()
    ahead(x), ahead(x), jax.grad(jnp.sum)(x)
    deadline, iteration_count = time.time() + 0.05, 0
    while time.time() < deadline or iteration_count < 5:  # the first iteration compiles, which can exceed the budget
        jnp.sort(x).block_until_ready()
        iteration_count += 1
"""


@pytest.mark.parametrize("release", ["0.4.24", "0.12.2"])
def test_each_kind_of_call_becomes_a_case(tmp_path, release):
    result = run_track(tmp_path, "s.py", release, "--bench", "^(?!whole)", code=3, text=SCRIPT)
    calls = {name.split("'")[1]: n for name, n in result["history"][0]["values"].items() if "track_calls" in name}
    assert calls == {"Model.step": 3, "scan at s.py:12": 1, "cumsum": 2, "grad(sum)": 1}
    assert 0 < get_values(result, "loop at s.py:16")[0] < 0.05  # one warm iteration, and not the loop's whole budget
    assert (result["newest_unaffected"], result["warning"][:25]) == (None, "Nothing could be compared")


def test_recompilation_under_a_library_jit_is_a_finding(tmp_path):
    (tmp_path / "library.py").write_text("import jax\ndef filter_jit(f):\n    return jax.jit(f, static_argnums=1)\n")
    text = """
        import jax, library
        @library.filter_jit
        def scale(x, n):
            return x * n
        for n in range(4):
            scale(1.0, n if jax.__version__ == "0.4.31" else 1)
    """
    result = run_track(tmp_path, "s.py", "0.4.30", "0.4.31", "-b", "scale", COARSE_FACTOR_OPTION, code=1, text=text)
    assert result["headline"] == "`scale` recompiles in 0.4.31: it is compiled 4 times, and was 1."


def test_peak_memory_is_the_scripts_own(tmp_path):
    result = run_track(tmp_path, "s.py", "0.4.30", "0.4.31", code=3, text="def main():\n    import jax\n")
    assert get_values(result, "peakmem")[0] < 30e6


def test_a_file_that_runs_no_jax_computation_gets_no_verdict(tmp_path):
    result = run_track(tmp_path, "s.py", "0.4.30", "0.4.31", code=3, text="def main():\n    import jax\n")
    assert (result["newest_unaffected"], "ran no JAX computation" in result["warning"]) == (None, True)


def test_a_pytest_directory_runs_as_under_pytest(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --benchmark-skip -n 4\n")
    text = """
        import time, pytest
        @pytest.mark.parametrize("n", [1, 3])
        def test_nap(benchmark, unit, n):
            open("litter", "w").close()
            benchmark.pedantic(time.sleep, setup=lambda: (time.sleep(0.03 if n == 1 else 0), ((n * unit,), {}))[1])
        def test_plain():
            pass
    """
    (tmp_path / "marks").mkdir()
    (tmp_path / "marks/conftest.py").write_text("import pytest\n@pytest.fixture\ndef unit():\n    return 0.005\n")
    (tmp_path / "marks/bench_nap.py").write_text(textwrap.dedent(text))
    (tmp_path / "marks/plot.py").write_text("raise SystemExit('this is no test')")
    (tmp_path / "marks/test_torch.py").write_text("import absent\ndef test_it(benchmark): ...")
    before = snapshot_directory(tmp_path)
    result = run_track(tmp_path, "marks", "0.5.0", "--chart", tmp_path.parent / "chart.svg", code=3)
    assert result["history"][0]["reason"] == "ModuleNotFoundError: No module named 'absent'"
    short, long = get_values(result, "time_run('bench_nap")
    assert 0.005 <= short < long and long >= 0.015  # timing `setup` too would make `short` the larger one
    assert get_values(result, "time_run('bench_nap.py::test_nap[3]'") == [long]
    assert snapshot_directory(tmp_path) == before


def test_a_notebook_runs_without_installing_packages(tmp_path):
    sources = ["%pip install six\n!pip install six\nimport jax", "%time jax.numpy.ones(3)", "1 / 0", "x = 1"]
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": 1, "source": s} for s in sources]
    text = json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})
    result = run_track(tmp_path, "Note Book.IPYNB", "0.4.30", code=3, text="\ufeff" + text)
    assert result["history"][0]["reason"] == "ZeroDivisionError: division by zero"
    assert result["remarks"] == [{"name": "cell 4: x = 1", "release": "0.4.30", "reason": "cell 3 failed"}]
    assert get_values(result, "time_run('%time jax.numpy.ones(3), in cell 2'")[0] > 0
    assert subprocess.run([get_release_python("0.4.30"), "-c", "import six"], capture_output=True).returncode


def test_init_adopts_a_stock_suite_whose_benchmark_does_not_wait(tmp_path):
    (tmp_path / "asv.conf.json").write_text('{"version": 1, // stock\n"matrix": {"req": {"jax": ["0.4.1"]}}}')
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    shutil.copy(USER_FILES / "asv_class_not_awaited.py", tmp_path / "benchmarks")
    before = snapshot_directory(tmp_path)
    assert "cd jax-tracker" in run_command(tmp_path, "asv-jax", "init", ".").stdout
    run_command(tmp_path / "jax-tracker", "asv", "run", " ".join(LOOP_REGRESSION_PAIR), "--no-pull")
    result = json.loads(run_command(tmp_path / "jax-tracker", "asv-jax", "report", "--format=json", code=None).stdout)
    assert all(1 / 3 < finding["ratio"] < 3 for finding in (*result["findings"], *result["undecided"]))
    assert "in 1 series" in run_command(tmp_path / "jax-tracker", "asv-jax", "report", code=None).stdout
    assert {
        path: kept for path, kept in snapshot_directory(tmp_path).items() if "jax-tracker" not in path.parts
    } == before


def test_a_slower_compile_is_a_regression(tmp_path):
    result = run_track(tmp_path, "slow_compile.py", "0.9.0.1", "0.9.1", COARSE_FACTOR_OPTION, code=1)
    assert get_regression_ratios(result, "compile")["slow_compile.py"] > 10
    assert "slower to compile in 0.9.1" in result["headline"]


def test_memory_that_each_call_keeps_is_measured(tmp_path):
    result = run_track(tmp_path, "leak.py", "0.9.1", "0.12.2", "--factor=1.5", code=None)
    (kept,) = [finding for finding in result["findings"] if finding["metric"] == "kept"]
    assert (kept["kind"], 1e6 < kept["values"][0] < 3e6, 1e5 < kept["values"][1] < 9e5) == ("improvement", True, True)


def test_calls_that_do_less_work_than_the_first_are_not_timed(tmp_path):
    """The script logs each first call's duration, which gives an upper bound on a host of any speed."""
    project, log_path = tmp_path / "project", tmp_path / "first_calls.log"
    project.mkdir()
    shutil.copy(USER_FILES / "exhausted_loader.py", project)
    text = f"""
        import time, exhausted_loader
        def setup():
            epoch, log = exhausted_loader.setup(), open({str(log_path)!r}, "a", buffering=1)
            def run_epoch():
                start = time.perf_counter()
                epoch()
                if (seconds := time.perf_counter() - start) >= 0.06:
                    print(seconds, file=log)
            return run_epoch
    """
    result = run_track(project, "s.py", "0.5.0", code=3, text=text)
    assert get_values(result, "time_run") == [None]
    longest_seconds = max(map(float, log_path.read_text().split()))
    assert 0.06 <= get_values(result, "first_call")[0] < 1.6 * longest_seconds
    assert "later calls do far less work" in result["remarks"][0]["reason"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lost_nan_printed.py", 'it prints "is NaN: True", then "is NaN: False"'),
        ("lost_nan_in_large_array.py", "element 1 of float64[200000] is nan, then "),
    ],
)
def test_a_lost_nan_is_a_finding(tmp_path, name, reason):
    result = run_track(tmp_path, name, "0.6.1", "0.6.2", "--factor", "3", code=1)
    assert (result["findings"][0]["kind"], result["findings"][0]["reason"][: len(reason)]) == ("changed output", reason)
    assert result["newest_unaffected"] == "0.6.1"


HARMLESS = {
    "jax.random": """
        import jax, jax.numpy as jnp
        x = jax.random.normal(jax.random.PRNGKey(0), (64, 4))
        step = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: jnp.mean((x @ w - 1) ** 2))(w))
        print("JAX", jax.__version__, "weights", step(step(jnp.zeros(4))))
    """,
    "rounding grows": """
        import jax, jax.numpy as jnp
        order = (lambda x: 3.9 * x * (1 - x)) if jax.__version__ == "0.5.0" else (lambda x: 3.9 * (x - x * x))
        print(f"{jax.jit(lambda: jax.lax.fori_loop(0, 500, lambda _, x: order(x), 0.3))():.4f}")
    """,
    "versions, timings": """
        import time, jax
        start = time.time()
        time.sleep(0.2 if jax.__version__ == "0.5.0" else 0.1)
        print(f"{jax.__version__} took {time.time() - start:.1f} on", jax.numpy.ones(2).sum(), jax.devices())
    """,
}


@pytest.mark.parametrize("reason", HARMLESS)
def test_harmless_changes_of_output_are_notes(tmp_path, reason):
    result = run_track(tmp_path, "s.py", "0.4.38", "0.5.0", "-b", "whole", "--factor=3", code=0, text=HARMLESS[reason])
    assert (result["output_changes"], reason in result["output_notes"][0]["note"]) == ([], True)


def test_explain_selects_the_slowest_function_of_a_script(tmp_path):
    shutil.copy(USER_FILES / "train.py", tmp_path)
    process = explain_with_one_flag(
        tmp_path, "train.py", *LOOP_REGRESSION_PAIR, "-o", "why", "--", "--steps=1", "--edges=300000"
    )
    assert process.stdout.startswith("# train.py (aggregate) is ")
    assert "`XLA_FLAGS=--xla_cpu_use_thunk_runtime=false` **restores" in process.stdout
    assert "so it shows the change" in process.stdout
    assert "scatter" in (tmp_path / "why/stablehlo-0.4.33.txt").read_text()
    assert "tanh" not in (tmp_path / "why/stablehlo-0.4.33.txt").read_text()
