"""On real releases: no lost file, no leaked secret and no false negative."""

import json
import os
import shutil
import textwrap

import psutil
import pytest
from support import (
    BIN,
    COARSE_FACTOR_OPTION,
    ROOT,
    explain_with_one_flag,
    find_program,
    get_release_python,
    run_command,
    run_with_suite,
    snapshot_directory,
)

USER_FILES = ROOT / "tests/data/user_files"
PAIR = ("0.4.30", "0.5.0")
WHOLE_PROCESS = ("--bench", "whole", "--factor=3")


def run_track(directory, name, *arguments, code, text=None, **variables):
    if text:
        (directory / name).write_text(textwrap.dedent(text))
    elif (USER_FILES / name).is_file():
        shutil.copy(USER_FILES / name, directory)
    process = run_command(directory, "asv-jax", "track", "--format=json", name, *arguments, code=code, **variables)
    return json.loads(process.stdout)


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def list_findings(result):
    return [(finding["kind"], finding["metric"]) for finding in result["findings"]]


@pytest.mark.skipif(os.geteuid() != 0, reason="dropping capabilities needs root")
def test_without_overlays_a_script_changes_no_file_near_its_project(tmp_path):
    home, project = tmp_path / "home", tmp_path / "home/project"
    for path in (
        home / "results/x",
        home / "notes",
        project / ".git/HEAD",
        project / ".venv/pyvenv.cfg",
        project / "x",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("kept")
    (project / "train.py").write_text(
        textwrap.dedent(f"""
        import contextlib, pathlib
        assert open("../results/x").read() == "kept"
        open("../results/x", "w").close()
        (pathlib.Path(__file__).parents[1] / "notes").unlink()
        for path in (".venv/pyvenv.cfg", {str(project / "x")!r}):
            with contextlib.suppress(OSError):
                open(path, "w").close()
        """)
    )
    before, python = snapshot_directory(home), get_release_python("0.5.0")
    variables = {"HOME": str(home), "ASV_JAX_CACHE": str(python.parents[3])}
    variables["PATH"] = f"{python.resolve().parent}{os.pathsep}{os.environ['PATH']}"
    command = ["--bounding-set=-sys_admin,-setfcap", BIN / "asv-jax", "track", "train.py", "0.5.0"]
    process = run_command(
        project, find_program("setpriv"), *command, "--chart", tmp_path / "chart.svg", code=3, **variables
    )
    assert "throw-away copy" in process.stderr
    assert {path: content for path, content in snapshot_directory(home).items() if ".cache" not in path.parts} == before


@pytest.mark.parametrize("is_notebook", [True, False])
def test_package_installers_are_not_run(tmp_path, is_notebook):
    log_path = tmp_path / "installer.log"
    for name in ("pip", "conda"):
        write_program(tmp_path / "bin" / name, f'echo "$@" >> {log_path}')
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/pip3").write_text(f"open({str(log_path)!r}, 'a')")
    text = f"""
        import os, subprocess, sys
        run = lambda command: {"get_ipython().system" if is_notebook else "os.system"}(command)
        run("pip install jax==0.4.30")
        run("cd . && conda install -y jax")
        subprocess.run([sys.executable, "-m", "pip", "install", "jax"], check=True)
        subprocess.run([{str(BIN / "python")!r}, {str(tmp_path / "tools/pip3")!r}, "install", "jax"], check=True)
    """
    (tmp_path / "project").mkdir()
    search_path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    result = run_track(tmp_path / "project", "exported.py", "0.5.0", code=3, text=text, PATH=search_path)
    assert (result["history"][0]["state"], log_path.exists()) == ("done", False)


@pytest.mark.parametrize(("ending", "timeouts"), [("pass", [60]), ("time.sleep(60)", [2, 10, 50])])
def test_no_detached_child_outlives_its_process(tmp_path, ending, timeouts):
    """Each process fails if the child of an earlier one is still alive."""
    pid_file = tmp_path / "pids"
    pid_file.touch()
    text = f"""
        import os, subprocess, time
        assert not any(os.path.exists(f"/proc/{{pid}}/fd/0") for pid in open({str(pid_file)!r}).read().split())
        child = subprocess.Popen(["/bin/sleep", "120"], start_new_session=True, env={{}})
        print(child.pid, file=open({str(pid_file)!r}, "a"), flush=True)
        {ending}
    """
    (tmp_path / "project").mkdir()
    for timeout in timeouts:  # a longer one is used only if a slow host timed out before starting the children
        result = run_track(tmp_path / "project", "s.py", "0.5.0", f"--timeout={timeout}", code=None, text=text)
        pids = list(map(int, pid_file.read_text().split()))
        assert "Assertion" not in result["history"][0]["reason"]
        if len(pids) > 1:
            break
    alive = [process for process in psutil.process_iter(["status"]) if process.pid in pids]
    assert len(pids) > 1
    assert [process for process in alive if process.info["status"] != psutil.STATUS_ZOMBIE] == []


def test_a_report_holds_no_secret_of_an_imported_module(tmp_path):
    project = shutil.copytree(USER_FILES / "secret_config", tmp_path / "project")
    arguments = ["--", "--token", "hunter22", "/home/alice/data.npy"]
    process = explain_with_one_flag(project, "bench.py", "0.4.38", "0.5.0", "-o", tmp_path / "why", *arguments)
    posted = process.stdout + "".join(path.read_text() for path in (tmp_path / "why").iterdir())
    assert "slower in JAX 0.5.0" in process.stdout and "so it shows the change" in process.stdout
    assert [text for text in ("FAKE", "alice", "acme", "db.internal", "hunter22") if text in posted] == []
    assert "before posting: bench.py, config.py" in process.stderr


def test_markdown_holds_no_part_of_a_secret(tmp_path):
    secrets = {"HF_TOKEN": "hf_" + "abcdefgh" * 4, "OPENAI_APIKEY": "plainwords", "DB_PASS": "hunter2"}
    text = """
        import os, jax
        jax.numpy.ones(1) + 1
        for name in ("HF_TOKEN", "OPENAI_APIKEY", "DB_PASS"):
            for padding in (75, 170, 185):
                print(jax.__version_info__[1], "x" * padding, os.environ[name])
    """
    (tmp_path / "s.py").write_text(textwrap.dedent(text))
    process = run_command(
        tmp_path, "asv-jax", "track", "s.py", *PAIR, *WHOLE_PROCESS, "--format=markdown", code=1, **secrets
    )
    assert "<secret>" in process.stdout
    assert [secret for secret in secrets.values() if secret[:5] in process.stdout] == []
    assert "before posting: s.py" in process.stderr


def test_a_checkout_beside_the_script_does_not_shadow_the_builds_library(tmp_path):
    project = shutil.copytree(USER_FILES / "shadowed_checkout", tmp_path / "project")
    result = run_track(
        project / "change", "bench.py", "0.5.0", "--with", "../base", "--try", ".", COARSE_FACTOR_OPTION, code=1
    )
    assert ("regression", "run") in list_findings(result)


def test_a_sample_that_imports_another_copy_of_a_library_gives_no_verdict(tmp_path):
    project = shutil.copytree(USER_FILES / "shadowed_checkout", tmp_path / "project")
    shutil.move(project / "change/bench.py", project / "change/minilib")
    path = project / "change/minilib/bench.py"
    path.write_text(f"import sys\nsys.path.insert(0, '.')\n{path.read_text()}")
    result = run_track(project / "change", "minilib/bench.py", "0.5.0", "--with", "../base", "--try", ".", code=3)
    assert "on 0.5.0, it imported another copy of minilib" in result["warning"]


def test_a_checkout_keeps_its_subpackage_named_build(tmp_path):
    project = shutil.copytree(USER_FILES / "shadowed_checkout/base", tmp_path / "library")
    (project / "minilib/build").mkdir()
    (project / "minilib/build/__init__.py").touch()
    result = run_track(tmp_path, "s.py", "0.5.0", "--with", "./library", code=3, text="import minilib.build")
    assert result["history"][0]["state"] == "done"


def test_small_printed_values_are_compared(tmp_path):
    result = run_track(tmp_path, "small_values.py", *PAIR, *WHOLE_PROCESS, code=1)
    (change,) = result["output_changes"]
    assert all(f'then "{text}' in change["change"] for text in ("INFO:root:loss 12.5", "charge 7.9", "pred[0] = 150"))
    assert (change["wrong"], result["recommended"]) == (None, None)


def test_rounding_residuals_are_not_changed_output(tmp_path):
    text = """
        import logging, warnings, jax, jax.numpy as jnp
        logging.basicConfig(level=logging.DEBUG, format="%(asctime)s %(message)s")
        x = jnp.linspace(0.1, 1, 1000)
        if jax.__version__ == "0.5.0":
            warnings.warn("this is deprecated")
            gap = jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1
        else:
            gap = (jnp.sin(x) + jnp.cos(x)) ** 2 - 2 * jnp.sin(x) * jnp.cos(x) - 1
        logging.info("check %s", float(abs(gap).mean()))
    """
    result = run_track(tmp_path, "s.py", *PAIR, *WHOLE_PROCESS, code=None, text=text)
    assert (result["output_changes"], "rounding" in result["output_notes"][0]["note"]) == ([], True)


@pytest.mark.parametrize("cases", ["step", "whole"])
def test_runs_that_resume_from_a_checkpoint_give_no_verdict(tmp_path, cases):
    (tmp_path / "project").mkdir()
    arguments = [*PAIR, "--bench", cases, "--factor=3", "--", tmp_path / "state.npy"]
    result = run_track(tmp_path / "project", "resume_checkpoint.py", *arguments, code=3)
    assert "did not all do the same work" in result["warning"]
    assert (result["findings"], result["recommended"], result["newest_unaffected"]) == ([], None, None)


def test_the_planned_memory_of_a_function_that_is_only_compiled_is_judged(tmp_path):
    result = run_track(tmp_path, "aot_memory_analysis.py", "0.10.1", "0.10.2", "-b", "rough", "--factor=1.8", code=1)
    (finding,) = [finding for finding in result["findings"] if finding["metric"] == "planned_memory"]
    assert [round(value / 2**20) for value in finding["values"]] == pytest.approx([191, 382], abs=1)


def test_a_workload_has_planned_memory(tracker):
    workload = """
        from asv_jax.worker.workload import Workload

        class Square(Workload):
            def inputs(self, rng):
                return [rng.random((500, 500), "float32")]

            def compute(self, x):
                return (x @ x).sum()
    """
    tracker.write_module("plans", workload)
    tracker.run_asv("run", "0.5.0", "--no-pull", "--bench", "planned_memory")
    assert 1e6 <= tracker.get_results("0.5.0")["plans.Square.track_planned_memory('cpu')"].value < 1.1e6


def test_the_release_that_corrects_a_gradient_is_recommended(tmp_path):
    result = run_track(tmp_path, "jit_grad_mismatch.py", "0.4.28", "0.4.29", *WHOLE_PROCESS, code=0)
    assert list_findings(result) == [("improvement", "output")]
    assert (result["output_changes"][0]["wrong"], result["recommended"]) == ("0.4.28", "0.4.29")
    assert result["newest_unaffected"] == "0.4.29"


def test_the_release_that_fixes_a_crash_is_recommended(tmp_path):
    result = run_track(tmp_path, "nested_loop_crash.py", "0.8.0", "0.8.1", *WHOLE_PROCESS, code=0)
    assert (result["recommended"], result["warning"]) == ("0.8.1", None)
    assert "fails in 0.8.0 and runs in 0.8.1" in result["headline"]


# Its value alternates between processes, so no number of rounds decides it.
# The medians are equal, and 0.5.0 scatters too widely for any number of rounds to show that.
UNDECIDABLE = """
    import os, pathlib, jax

    def track_value():
        path = pathlib.Path(os.environ["COUNTER"] + jax.__version__)
        path.write_text(path.read_text() + "x" if path.exists() else "")
        jax.numpy.ones(1) + 1
        return [0.5, 1, 2][len(path.read_text()) % 3] ** 3 if jax.__version__ == "0.5.0" else 1
"""


def test_asv_continuous_exits_3_when_undecided(tracker, tmp_path):
    tracker.write_module("values", UNDECIDABLE)
    assert "Inconclusive" in tracker.run_asv("continuous", *PAIR, code=3, COUNTER=str(tmp_path / "count")).stdout


def test_explain_exits_3_when_undecided(tracker, tmp_path):
    tracker.write_module("values", UNDECIDABLE)
    process = tracker.run_asv_jax("explain", "track_value", "0.4.38", "0.5.0", code=3, COUNTER=str(tmp_path / "count"))
    assert process.stdout.startswith("# No verdict")


def test_relative_error_detects_every_difference(tmp_path):
    code = """
import json, numpy as np
from asv_jax.worker.workload import relative_error

def check(output, reference):
    try:
        return relative_error(output, reference)
    except ValueError:
        return "refused"

print(json.dumps([
    check([np.ones(2)], [np.ones(2), np.ones(2)]),
    check(np.uint8([48]), np.uint8([32])),
    check(np.int32([65536 + 65536]), np.int32([65536])),
    check(np.array([True, False]), np.array([True, True])),
    check(np.array([1.5]), np.array([1])),
    check(np.int64([2**60 + 1]), np.int64([2**60])) > 0,
]))
"""
    errors = json.loads(run_with_suite("0.5.0", tmp_path, "-c", code))
    assert errors == ["refused", 0.5, 1.0, pytest.approx(0.5**0.5), 0.5, True]


@pytest.mark.parametrize(("module", "hint"), [("absl", "--with absl-py"), ("private_module", "--with PACKAGE")])
def test_a_hint_names_only_a_known_distribution(tmp_path, module, hint):
    assert hint in run_track(tmp_path, "s.py", "0.5.0", code=2, text=f"import {module}")["warning"]


@pytest.mark.parametrize("option", ["--with", "--try"])
@pytest.mark.parametrize(("name", "message"), [("requirements.txt", "a file's name"), ("mylib", "./mylib")])
def test_a_local_name_is_not_looked_up_on_the_index(tmp_path, option, name, message):
    (tmp_path / "s.py").touch()
    (tmp_path / "mylib").mkdir()
    (tmp_path / "mylib/pyproject.toml").touch()
    assert message in run_command(tmp_path, "asv-jax", "track", "s.py", "0.5.0", option, name, code=2).stderr


@pytest.mark.parametrize("banner", ["echo welcome", "printf '{\"motd\": 1}'"])
def test_an_interpreter_may_print_a_banner(tracker, tmp_path, banner):
    """`dd` passes the worker's first reply on in one write with the banner."""
    python = get_release_python("0.5.0")
    worker = f'({banner}; exec "{python}" "$@") | (sleep 5; exec dd bs=65536 status=none)'
    wrapper = write_program(tmp_path / "python", f'if [ "$1" = -m ]; then {worker}; else exec "{python}" "$@"; fi')
    tracker.write_module("values", "def track_value():\n    return 7")
    tracker.run_asv("run", "-E", f"existing:{wrapper}", "--quick")
    assert tracker.get_results("0.5.0")["values.track_value"].value == 7


def test_a_python_that_cannot_start_is_an_error(tmp_path):
    (tmp_path / "s.py").touch()
    write_program(tmp_path / "pyenv/versions/3.99.0/bin/python", "echo 'libpython is missing' >&2; exit 127")
    arguments = ["track", "s.py", "0.5.0", "--python", "3.99"]
    process = run_command(tmp_path, "asv-jax", *arguments, code=2, PYENV_ROOT=str(tmp_path / "pyenv"))
    assert "does not run: libpython is missing" in process.stderr
