import subprocess

import pytest
from support import ROOT, get_release_python

from asv_jax.worker import source, timing

MODULE = '''
"""About."""
import numpy as np
from .helpers import kernel, unused
SIZE = 10

class Base:
    def setup(self):
        self.x = np.ones(SIZE)

class Mine(Base):
    params = [1, 2]
    def time_run(self):
        kernel(self.x)

class Neighbour:
    def time_run(self):
        unused(1)
'''
HELPERS = """
SCALE = 2
def kernel(x):
    return SCALE * x
@kernel.defjvp
def rule(x):
    return 7 * x
def unused(x):
    return -x
"""


def compute_suite_version(directory, module=MODULE, helpers=HELPERS):
    directory.mkdir()
    (directory / "suite.py").write_bytes(module.encode())
    (directory / "helpers.py").write_text(helpers)
    return source.compute_version(directory / "suite.py", directory, "Mine", "time_run")


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("SIZE = 10", "SIZE = 11", True),
        ("np.ones", "np.zeros", True),
        ("SCALE = 2", "SCALE = 3", True),
        ("import numpy as np", "import jax.numpy as np", True),
        ("SIZE = 10", "SIZE = 10\nnp.seterr('raise')", True),
        ("SIZE = 10", "SIZE  = (10)  # ten", False),
        ("About.", "Other words.", False),
        ("unused(1)", "unused(2)", False),
        ("return -x", "return +x", False),
        ("7 * x", "8 * x", True),
        ("    params =", "    def time_more(self):\n        unused(3)\n    time_more.timeout = 5\n    params =", False),
        ("kernel(self.x)", "kernel(self.x)\n    def helper(self):\n        pass", True),
        ("[1, 2]", "[1, 2, 3]", False),
    ],
)
def test_version_depends_only_on_executed_code(tmp_path, old, new, is_changed):
    edited = compute_suite_version(tmp_path / "b", MODULE.replace(old, new), HELPERS.replace(old, new))
    assert (compute_suite_version(tmp_path / "a") != edited) == is_changed


def test_version_ignores_bom_and_crlf(tmp_path):
    windows_module = "\ufeff" + MODULE.replace("\n", "\r\n")
    assert compute_suite_version(tmp_path / "a") == compute_suite_version(tmp_path / "b", windows_module)


def test_versions_are_the_same_on_the_host_and_in_an_environment():
    path = ROOT / "benchmarks/loops.py"
    code = f"from asv_jax.worker.source import *; p = Path({str(path)!r}); print(compute_version(p, p.parent, 'Loop'))"
    environment_version = subprocess.check_output(
        [get_release_python("0.5.0"), "-B", "-c", code], cwd=ROOT / "src", text=True
    )
    assert environment_version.strip() == source.compute_version(path, path.parent, "Loop")


class FakeClock:
    """Reading the time takes a microsecond, as with a real clock."""

    def __init__(self):
        self.now, self.call_count = 0.0, 0

    def read_time(self):
        self.now += 1e-6
        return self.now

    def run_call(self, get_duration):
        self.call_count += 1
        self.now += get_duration(self.call_count)


def test_microsecond_calls_are_batched():
    clock = FakeClock()
    seconds = timing.time_call(lambda: clock.run_call(lambda _: 2e-6), clock=clock.read_time)
    assert seconds == pytest.approx(2e-6, rel=0.01)


def test_time_call_returns_steady_state_median():
    clock = FakeClock()

    def get_duration(call):
        return 4e-3 if call < 4 else [0.5e-3, 1e-3, 1e-3, 1e-3, 3e-3][call % 5]

    seconds = timing.time_call(lambda: clock.run_call(get_duration), clock=clock.read_time)
    assert seconds == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(("faulting_calls", "expected"), [(20, 1e-3), (10**6, 2e-3)])
def test_page_faults_are_included_only_if_they_persist(monkeypatch, faulting_calls, expected):
    clock = FakeClock()
    monkeypatch.setattr(timing, "_count_page_faults", lambda: 1000 * min(clock.call_count, faulting_calls))
    seconds = timing.time_call(
        lambda: clock.run_call(lambda n: 2e-3 if n <= faulting_calls else 1e-3), clock=clock.read_time
    )
    assert seconds == pytest.approx(expected, rel=0.01)
