"""Start-up, configuration lookup and exit codes that all commands share."""

import gc
import os
import subprocess
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from support import BIN, ROOT, record_simulated_run, run_command

from asv_jax.commands import cli, report


@pytest.fixture(autouse=True)
def restore_garbage_collection():
    """`report` turns it off."""
    yield
    gc.enable()


def run_python(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    return subprocess.check_output([BIN / "python", "-c", code], env=inherited | variables, text=True).split()


@pytest.mark.parametrize("user_threads", [None, "2"])
def test_workers_inherit_the_users_blas_threads_and_not_the_hosts(user_threads):
    code = "from asv_jax.system import startup; startup.prepare_process(); "
    code += "import os; print(os.getenv('OPENBLAS_NUM_THREADS'))"
    assert run_python(code, **({"OPENBLAS_NUM_THREADS": user_threads} if user_threads else {})) == [str(user_threads)]


def test_report_imports_neither_asv_nor_sampling(tracker):
    record_simulated_run(tracker.directory / "machines", {"a": [1, 1]})
    imports = run_command(tracker.directory, "python", "-X", "importtime", BIN / "asv-jax", "report").stderr.split()
    assert "asv_jax.commands.report" in imports
    assert not [name for name in imports if name == "asv" or name.startswith("asv_jax.sampling")]


def test_interrupted_command_exits_with_130(monkeypatch):
    monkeypatch.setattr(report, "print_answer", Mock(side_effect=KeyboardInterrupt))
    assert CliRunner().invoke(cli.app, ["report", "--config", str(ROOT / "asv.conf.json")]).exit_code == 130


def test_broken_pipe_exits_silently_with_141():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BIN / "asv-jax", "report", "--format", "json"], cwd=ROOT, **pipes) as writer:
        writer.stdout.close()
        assert (writer.stderr.read(), writer.wait()) == (b"", 141)


def test_config_file_lookup_matches_asv(tracker):
    record_simulated_run(tracker.directory / "results", {"a": [1, 1]})
    (tracker.directory / "asv.conf.jsonc").write_text('{"version": 1, "repo": "jax"} // with asv\'s own results_dir')
    assert "has both" in tracker.run_asv_jax("report", code=2).stderr
    (tracker.directory / "asv.conf.json").unlink()
    assert "No findings" in tracker.run_asv_jax("report").stdout
    parent_directory = tracker.directory.parent
    assert (
        "No findings"
        in run_command(parent_directory, "asv-jax", "report", "--config", tracker.directory / "asv.conf.jsonc").stdout
    )
    assert "There is no file asv.conf.json" in run_command(parent_directory, "asv-jax", "report", code=2).stderr


def test_unhandled_exception_exits_with_2(monkeypatch):
    monkeypatch.setattr(report, "print_answer", Mock(side_effect=ZeroDivisionError))
    monkeypatch.setattr(cli.startup, "prepare_process", Mock())
    monkeypatch.setattr("sys.argv", ["asv-jax", "report", "--config", str(ROOT / "asv.conf.json")])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
