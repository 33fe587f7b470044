"""Trackers in temporary directories, driven through the commands that users type."""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.pinned import PinnedEnvironment

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
BIN = Path(sys.executable).parent
PAIR = ("v0.5.1", "v0.5.2")  # they share one jaxlib
LOAD_STRETCH_SECONDS = (0.1, 1.5)  # the range of the background load's busy and idle stretches


def create_tracker(directory: Path, suite: Path) -> Path:
    directory.mkdir(parents=True)
    config = json.loads((ROOT / "asv.conf.json").read_text())
    (directory / "asv.conf.json").write_text(json.dumps({**config, "benchmark_dir": str(suite)}))
    return directory


def install_releases(releases: str) -> dict[str, Path]:
    """Build the environments beforehand, so that no figure includes that. Returns each release's Python."""
    pythons = {}
    for release in Catalogue.load_default().select_releases(releases):
        with PinnedEnvironment("bench", "3.12").lease_installation(release) as installed:
            pythons[release.label] = installed.python
    return pythons


def time_command(directory: Path, program: str, *arguments: str, exit_codes=(0,), **variables: str) -> float:
    start = time.perf_counter()
    process = subprocess.run(
        [BIN / program, *arguments], cwd=directory, env=os.environ | variables, capture_output=True
    )
    if process.returncode not in exit_codes:
        sys.exit(f"{program} {' '.join(arguments)} failed:\n{process.stdout.decode()}{process.stderr.decode()}")
    return time.perf_counter() - start


def _spin_half_the_time() -> None:
    rng = random.Random(0)
    while True:
        deadline = time.monotonic() + rng.uniform(*LOAD_STRETCH_SECONDS)
        while time.monotonic() < deadline:
            pass
        time.sleep(rng.uniform(*LOAD_STRETCH_SECONDS))


@contextmanager
def run_background_load():
    """Run a process that uses one core half of the time."""
    load_process = multiprocessing.Process(target=_spin_half_the_time, daemon=True)
    load_process.start()
    try:
        yield
    finally:
        load_process.kill()


def print_result(label: str, figure: str, target: str = "", is_met: bool = True) -> bool:
    verdict = f"{'met' if is_met else 'MISSED'}: {target}" if target else ""
    print(f"{label:<62} {figure:>16}  {verdict}", flush=True)
    return is_met
