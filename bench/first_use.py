"""The first commands of a new user, once their releases are installed."""

import shutil
import subprocess
import time
from pathlib import Path

from bench.harness import DATA, ROOT, install_releases, print_result, time_command

RELEASES = ("v0.4.30", "v0.5.0")  # those of `make run`


def measure_first_commands(scratch_directory: Path) -> list[bool]:
    install_releases(" ".join(RELEASES))
    clone, project = scratch_directory / "clone", scratch_directory / "project"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    start = time.perf_counter()
    subprocess.run(["make", "run"], cwd=clone, check=True, capture_output=True)
    make_seconds = time.perf_counter() - start
    project.mkdir()
    shutil.copy(DATA / "user_files/train.py", project)
    track_seconds = time_command(project, "asv-jax", "track", "train.py", *RELEASES, exit_codes=(0, 1, 3))
    return [
        print_result("make run in a fresh clone", f"{make_seconds:.0f} s", "under 90 s", make_seconds < 90),
        print_result("track train.py on two releases", f"{track_seconds:.0f} s", "under 30 s", track_seconds < 30),
    ]
