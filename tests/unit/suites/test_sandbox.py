"""A process in a view reads the user's project, and cannot change it. Each view and user gets the same tests."""

import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import pytest
from support import ROOT, snapshot_directory

import asv_jax
from asv_jax.suites import layout

OVERLAYS = ["overlay", "overlay in memory", "rootless overlay"]
PROTECTING_MODES = [*OVERLAYS, "copy with write denial"]
MODES = [*PROTECTING_MODES, "copy"]
UNPRIVILEGED_ID = 65534
MODE_UNAVAILABLE = 77  # an exit status of run_in_view.py

DESTRUCTIVE_SCRIPT = """
import os, shutil, sqlite3, subprocess
from pathlib import Path

assert Path("../data/x.txt").read_text() == "data"
assert Path("ckpt/deep/one").read_text() == "one" and Path("runs/last").read_text() == "last"
assert Path("../../results/x").read_text() == "result"
assert sorted(os.listdir()) == ["ckpt", "run.py", "runs", "state.db"]
with sqlite3.connect("state.db") as database:
    assert database.execute("select count(*) from steps").fetchone() == (0,)
    database.execute("insert into steps values (1)")
Path("ckpt/deep/one").write_text("two")
Path("../data/x.txt").write_text("lost")
Path("../../results/x").write_text("lost")
Path("runs/last").unlink()
Path(__file__).resolve().with_name("beside.txt").touch()
(Path(__file__).parents[2] / "above.txt").touch()
shutil.rmtree(Path(__file__).parents[2] / "results")
Path("ckpt").rename("old")
Path("ckpt").mkdir()
subprocess.run("echo more >> ../data/x.txt && rm -r old/deep && chmod 0 old && mv run.py ..", shell=True, check=True)
"""
# Each write either fails or goes into the view.
WRITE_ATTEMPTS = """
import contextlib, os
for path in {paths!r}:
    for attempt in (lambda: os.truncate(path, 1), lambda: open(path, "w").write("lost"), lambda: os.remove(path)):
        with contextlib.suppress(OSError):
            attempt()
    with contextlib.suppress(OSError):
        open(path + ".new", "w").close()
"""


class Account:
    """A home directory with a git project directly under it, and a disk beside the home."""

    def __init__(self, root, user_id, runtime):
        self.root, self.user_id, self.runtime = root, user_id, runtime
        self.disk, self.home = root / "disk", root / "users/ada"
        self.project = self.home / "my, projéct: one"
        self.write_files(
            {
                self.project / ".git/HEAD": "",
                self.project / ".venv/pyvenv.cfg": "",
                self.project / "scripts/ckpt/deep/one": "one",
                self.project / "scripts/run.py": DESTRUCTIVE_SCRIPT,
                self.project / "data/x.txt": "data",
                self.home / "results/x": "result",
                self.home / ".cache/library/x": "cached",
                self.disk / "elsewhere/last": "last",
            }
        )
        (self.project / "scripts/runs").symlink_to(self.disk / "elsewhere")
        sqlite3.connect(self.project / "scripts/state.db").execute("create table steps (n)").connection.close()

    def write_files(self, files):
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def add_large_file(self, path):
        self.write_files({path: ""})
        os.truncate(path, 10**10)

    def set_owner(self):
        for path in (self.root, *self.root.rglob("*")):
            os.lchown(path, self.user_id, self.user_id if self.user_id != os.geteuid() else -1)

    def read_files(self):
        files = snapshot_directory(self.home, max_size=10**6) | snapshot_directory(self.disk, max_size=10**6)
        assert files
        return files

    def run_programs(self, mode, *programs, shared="", check=True, **variables):
        """An empty program selects the project's script."""
        scratch_directory = tempfile.mkdtemp(dir=self.root, prefix=".scratch")
        self.set_owner()
        script, driver = self.project / "scripts/run.py", self.runtime / "run_in_view.py"
        variables |= {
            "HOME": str(self.home),
            "ASV_JAX_CACHE": scratch_directory,
            "LD_LIBRARY_PATH": str(self.runtime / "lib"),
        }
        user_options = {"user": self.user_id, "group": self.user_id, "extra_groups": []}
        process = subprocess.run(
            [self.runtime / "bin/python", "-B", driver, mode, scratch_directory, script, shared, *programs],
            cwd=script.parent,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            **(user_options if self.user_id != os.geteuid() else {}),
        )
        if process.returncode == MODE_UNAVAILABLE:
            (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(f"there is no {mode} here")
        assert not check or process.returncode == 0, process.stderr
        return process


@contextmanager
def create_public_directory():
    """pytest's own directories are inaccessible to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


@pytest.fixture(scope="module")
def runtime():
    """A copy of Python and of the code under test, which may both be readable only by root."""
    with create_public_directory() as directory:
        library = Path(sysconfig.get_path("stdlib"))
        ignored = shutil.ignore_patterns("test", "site-packages", "idlelib", "config-*", "*.opt-?.pyc")
        shutil.copytree(library, directory / "lib" / library.name, ignore=ignored)
        for shared_library in library.parent.glob("libpython*"):
            shutil.copy(shared_library, directory / "lib")
        (directory / "bin").mkdir()
        shutil.copy(sys.executable, directory / "bin/python")
        for package in (asv_jax, platformdirs):
            shutil.copytree(package.__path__[0], directory / package.__name__)
        shutil.copy(ROOT / "tests/data/run_in_view.py", directory)
        yield directory


@pytest.fixture(params=["root", "ordinary user"])
def account(request, runtime):
    if request.param == "root" and os.geteuid() != 0:
        pytest.skip("the tests are not run as root")
    with create_public_directory() as root:
        yield Account(root, 0 if request.param == "root" else os.geteuid() or UNPRIVILEGED_ID, runtime)


@pytest.mark.parametrize("mode", MODES)
def test_each_process_starts_from_the_unchanged_project(account, mode):
    before = account.read_files()
    account.run_programs(mode, "", "")
    assert account.read_files() == before


@pytest.mark.parametrize("mode", MODES)
def test_writes_by_relative_path_change_no_real_file(account, mode):
    account.add_large_file(account.home / "large/huge.bin")
    names = ["large/x", ".bashrc", "notes.txt"]
    account.write_files({account.home / name: "kept" for name in names})
    account.write_files({account.disk / name: "kept" for name in ("distant/x", "linked/x", "linked from large/x")})
    account.write_files({account.project / ".venv/x": "kept"})
    (account.home / "scratch").symlink_to(account.disk / "linked")
    (account.home / "large/latest").symlink_to(account.disk / "linked from large")
    (account.project / "scripts/dangling").symlink_to(account.disk / "distant/absent")
    outside = [*names, "results/x", ".cache/library/x", "scratch/x", "large/latest/x", "../../disk/distant/x"]
    paths = ["../.venv/x", "dangling", *(f"../../{name}" for name in outside)]
    before = account.read_files()
    account.run_programs(mode, WRITE_ATTEMPTS.format(paths=paths))
    assert account.read_files() == before


@pytest.mark.parametrize("mode", MODES)
def test_a_symlink_that_cannot_be_resolved_does_not_stop_the_run(account, mode):
    (account.project / "scripts/unresolvable").symlink_to("/proc/1/cwd")
    assert "data" in account.run_programs(mode, "print(open('../data/x.txt').read())").stdout


@pytest.mark.parametrize("mode", PROTECTING_MODES)
def test_writes_by_absolute_path_do_not_change_the_project(account, mode):
    before = account.read_files()
    paths = [str(account.project / "data/x.txt"), str(account.disk / "elsewhere/last")]
    account.run_programs(mode, WRITE_ATTEMPTS.format(paths=paths))
    assert account.read_files() == before


@pytest.mark.parametrize("mode", PROTECTING_MODES)
def test_writes_by_absolute_path_do_not_change_the_users_python(account, mode):
    module = account.disk / "env/lib/python3.12/site-packages/jax.py"
    account.write_files({module: "kept", account.disk / "env/bin/python": ""})
    before = account.read_files()
    search_path = f"{account.disk / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    account.run_programs(mode, WRITE_ATTEMPTS.format(paths=[str(module)]), PATH=search_path)
    assert account.read_files() == before


@pytest.mark.parametrize("mode", MODES)
def test_an_absolute_path_outside_the_project_is_written(account, mode):
    account.write_files({account.disk / "checkpoints/x": ""})
    paths = [account.home / ".cache/library/x", account.disk / "checkpoints/x"]
    code = f"for path in {list(map(str, paths))!r}: open(path, 'w').write('written')"
    account.run_programs(mode, code, "import tempfile; tempfile.mkstemp(); open('/dev/null', 'w')")
    assert [path.read_text() for path in paths] == ["written", "written"]


@pytest.mark.parametrize("mode", PROTECTING_MODES)
def test_a_large_directory_near_the_project_is_readable(account, mode):
    account.add_large_file(account.home / "large/huge.bin")
    account.run_programs(mode, "import os; assert os.path.getsize('../../large/huge.bin') == 10**10")


def test_a_directory_that_cannot_be_protected_is_blocked_until_it_is_shared(account):
    account.add_large_file(account.home / "large/huge.bin")
    code = "import os; assert os.listdir('../../large') == ['huge.bin']"
    assert "Too many levels of symbolic links" in account.run_programs("copy", code, check=False).stderr
    account.run_programs("copy", code, shared=account.home / "large")


@pytest.mark.parametrize("mode", MODES)
def test_a_shared_directory_is_written(account, mode):
    path = account.project / "data/x.txt"
    account.run_programs(mode, f"open({str(path)!r}, 'w').write('written')", shared=path.parent)
    assert path.read_text() == "written"


def test_an_overlay_copies_nothing_of_a_large_project(account):
    account.add_large_file(account.project / "scripts/huge.bin")
    account.run_programs("overlay", "import os; assert os.path.getsize('huge.bin') == 10**10")
    assert list(account.root.rglob("huge.bin")) == [account.project / "scripts/huge.bin"]


def test_a_project_too_large_to_copy_is_refused_until_its_data_is_shared(account):
    account.add_large_file(account.project / "scripts/big/huge.bin")
    code = "import os; assert os.path.getsize('big/huge.bin') == 10**10"
    error_output = account.run_programs("copy", code, check=False).stderr
    assert "over 2 GB" in error_output and "--share" in error_output
    account.run_programs("copy", code, shared=account.project / "scripts/big")


def test_a_copy_restores_only_the_files_that_changed(account):
    print_ctime = "import os, time; print(os.stat('../data/x.txt').st_ctime_ns); time.sleep(0.02)"
    process = account.run_programs(
        "copy", print_ctime, "open('state.db', 'w')", f"assert open('state.db', 'rb').read(); {print_ctime}"
    )
    first, second = process.stdout.split()
    assert first == second


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
@pytest.mark.parametrize("mode", MODES)
def test_a_mount_inside_the_project_is_protected(account, mode):
    mounted = account.project / "scripts/ckpt/deep"
    subprocess.run(["mount", "-t", "tmpfs", "none", mounted], check=True)
    try:
        (mounted / "one").write_text("mounted")
        account.run_programs(mode, "assert open('ckpt/deep/one').read() == 'mounted'; open('ckpt/deep/one', 'w')")
        assert (mounted / "one").read_text() == "mounted"
    finally:
        subprocess.run(["umount", mounted], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="overlays need Linux")
def test_a_project_outside_any_home_directory_overlays_no_runtime_directory(tmp_path):
    view_layout = layout.LayoutPlanner(
        [Path("/usr/share")], [], tmp_path, overlays=True, rootless=False
    ).create_layout()
    assert Path("/proc") in view_layout.external
    assert set(view_layout.overlaid).isdisjoint(layout.RUNTIME_DIRECTORIES)
