"""The package outside its checkout, and the workflows and docs that drive it."""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, COARSE_FACTOR_OPTION, KNOWN_REGRESSIONS_DIRECTORY, ROOT, find_program, run_command

from asv_jax.builds import tools


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own."""
    directory = tmp_path_factory.mktemp("source")
    for name in ("src", "benchmarks"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "asv.conf.json"):
        shutil.copy(ROOT / name, directory)
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm all"
    subprocess.run(commit, shell=True, cwd=directory, check=True)
    return directory


def install_package(package, directory):
    """Install `package` into a new virtual environment, and return its bin directory."""
    run_command(directory, "uv", "venv", "--python", sys.executable, "clean")
    run_command(directory, "uv", "pip", "install", "--python", "clean", package)
    return directory / "clean/bin"


def test_an_install_from_git_brings_the_whole_suite(repository, tmp_path):
    run_command(
        tmp_path, "asv-jax", "init", "tracker", programs=install_package(f"git+{repository.as_uri()}", tmp_path)
    )
    expected, actual = (
        {path.relative_to(root) for path in root.glob("benchmarks/**/*.py")} for root in (ROOT, tmp_path / "tracker")
    )
    assert actual == expected


def test_a_clean_install_makes_a_working_tracker(repository, tmp_path):
    run_command(repository, "uv", "build", "--wheel", "--out-dir", tmp_path)
    tracker, programs = tmp_path / "my tracker", install_package(*tmp_path.glob("*.whl"), tmp_path)
    (tracker / "benchmarks").mkdir(parents=True)
    (tracker / "benchmarks/kernels.py").write_text("# mine")

    run_command(tmp_path, "asv-jax", "init", tracker, programs=programs)
    assert (tracker / "benchmarks/kernels.py").read_text() == "# mine"
    run_command(tracker, "asv", "run", "v0.4.30 v0.5.0", "-b", "WhileScalar.time_run", programs=programs)
    assert "| + " in run_command(tracker, "asv", "compare", "v0.4.30", "v0.5.0", programs=programs).stdout
    run_command(tracker, "asv", "publish", programs=programs)
    assert "while loops became" in (tracker / "html/index.html").read_text()
    tracked = run_command(
        tmp_path,
        "asv-jax",
        "track",
        KNOWN_REGRESSIONS_DIRECTORY / "while_scalar.py",
        "0.4.30",
        "0.5.0",
        COARSE_FACTOR_OPTION,
        code=1,
        programs=programs,
    )
    assert "Newest release that is not affected: 0.4.30" in tracked.stdout


def test_the_pack_runs_offline_with_only_jax_installed(tmp_path):
    run_command(ROOT, "python", "-m", "pack", "--into", tmp_path, "--python", "3.12", "--processor", platform.machine())
    (archive,) = tmp_path.iterdir()
    assert archive.stat().st_size < 50e6
    subprocess.run(["tar", "-xf", archive], cwd=tmp_path, check=True)
    directory = (tmp_path / "asv-jax-pack").rename(tmp_path / "the pack")
    assert subprocess.run(["grep", "-rlF", "-e", ROOT, "-e", tmp_path, directory]).returncode == 1
    tools.create_virtualenv(tools.find_python("3.12"), tmp_path / "node")
    run_command(tmp_path, "uv", "pip", "install", "--python", "node", "jax==0.12.2")  # which brings no SciPy

    def run_offline(*command, code=0):
        node = {"PYTHON": str(tmp_path / "node/bin/python"), "ASV_JAX_CACHE": str(tmp_path / "cache")}
        unshare = Path(find_program("unshare"))
        isolated = [unshare.name, "--map-root-user", "--net", *command]
        return run_command(directory, *isolated, code=code, programs=unshare.parent, **node)

    cases = ["-b", "SegmentSum.*'float16', 'sorted', 1000000, ", "-b", r"Diagonal.*'bcoo', 1, "]
    assert "v0.12.2: 2 measured, 0 failed" in run_offline("./asv", "run", "-E", "existing", *cases).text
    assert "track_allocated" in run_offline("./asv", "show", "v0.12.2").stdout
    assert "0.12.2" in run_offline("./asv-jax", "report", code=3).text


def test_the_workflows_pass_actionlint(tmp_path):
    (gate,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/automation.md").read_text(), re.DOTALL)
    (tmp_path / "gate.yml").write_text(gate)
    files = [*ROOT.glob(".github/workflows/*.yml"), tmp_path / "gate.yml"]
    linted = subprocess.run([find_program("actionlint"), *files], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_documented_commands_that_only_read_results_work(tracker):
    shutil.copytree(ROOT / "machines", tracker.directory / "machines")
    pages = "\n".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    command_pattern = r"(?m)^(?:\$ )?((?:asv (?:compare|show|publish)|asv-jax (?:report|cluster .*--dry-run))[^#\n]*)"
    commands = {tuple(shlex.split(line)) for line in re.findall(command_pattern, pages)}
    assert len(commands) >= 4
    for command in commands:
        process = run_command(tracker.directory, *command, code=None)
        assert process.returncode in ((0, 1, 3) if "report" in command else (0,)), process.text


def test_the_documented_workload_runs(tracker):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/workloads.md").read_text(), re.DOTALL)
    tracker.write_module("example", example)
    assert ", 0 failed" in tracker.run_asv("run", "v0.5.0", "--quick", "--no-pull").text


@pytest.mark.parametrize("command", ["report", "track", "explain", "cluster", "doctor", "init", "prune", "rebuild"])
def test_each_command_is_documented(command):
    assert "Usage" in run_command(BIN, "asv-jax", command, "--help").stdout
    assert f"asv-jax {command}" in (ROOT / "docs/commands.md").read_text()
