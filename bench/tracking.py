"""`asv-jax track`: its estimates against plain interpreters, and its time against version 0.1.0."""

import json
import shutil
import subprocess
from pathlib import Path
from statistics import median

from bench.harness import BIN, DATA, ROOT, install_releases, print_result, time_command

RELEASES = ("0.4.31", "0.10.0")
BASELINE_COMMIT = "a3f961f"
INTERPRETER_COUNT = 6
# Prints the median call of the quietest stretch, of at least 0.05 s and three calls, in half a second.
TIMING_SCRIPT = """
import runpy, statistics, sys, time
call = runpy.run_path(sys.argv[1])["setup"]()
call()
medians, deadline = [], time.perf_counter() + 0.5
while time.perf_counter() < deadline:
    seconds = []
    while sum(seconds) < 0.05 or len(seconds) < 3:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    medians.append(statistics.median(seconds))
print(min(medians))
"""


def _copy_known_regressions(scratch_directory: Path) -> Path:
    return shutil.copytree(DATA / "known_regressions", scratch_directory / "files", dirs_exist_ok=True)


def compare_with_plain_interpreters(scratch_directory: Path) -> list[bool]:
    """Half of the plain interpreters run before `track`, and half after it."""
    pythons, directory = install_releases(" ".join(RELEASES)), _copy_known_regressions(scratch_directory)
    values_within, ratios_within = [], []
    for file in sorted(directory.glob("*.py")):
        samples = {release: [] for release in RELEASES}
        for index in range(INTERPRETER_COUNT):
            if index == INTERPRETER_COUNT // 2:
                command = [BIN / "asv-jax", "track", file.name, *RELEASES, "--format=json"]
                tracked = json.loads(subprocess.run(command, cwd=directory, capture_output=True).stdout)["history"]
            for release in RELEASES:
                samples[release].append(float(subprocess.check_output([pythons[release], "-c", TIMING_SCRIPT, file])))
        quotients = []
        for row in tracked:
            estimate = next(value for name, value in row["values"].items() if "time_run" in name)
            quotients.append(estimate / median(samples[row["release"]]))
            spread = max(samples[row["release"]]) / min(samples[row["release"]])
            label = f"  {file.name} on {row['release']} (interpreters spread {spread:.1f}x)"
            print_result(label, f"{quotients[-1]:.2f}x")
        values_within += [abs(quotient - 1) <= 0.1 for quotient in quotients]
        ratios_within.append(abs(quotients[1] / quotients[0] - 1) <= 0.1)
    value_figure, ratio_figure = (f"{sum(within)} of {len(within)}" for within in (values_within, ratios_within))
    return [
        print_result("Estimates within 10% of plain interpreters", value_figure, "all", all(values_within)),
        print_result("Ratios of the two releases, whose code differs, within 10%", ratio_figure),
    ]


def measure_speed(scratch_directory: Path) -> list[bool]:
    for python in install_releases("ALL").values():  # or whichever went first would pay for reading the disk
        subprocess.run([python, "-c", "import jax, scipy.linalg"], check=True)
    baseline_directory = scratch_directory / "earlier"
    baseline_directory.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=baseline_directory, check=True)
    directory, arguments = _copy_known_regressions(scratch_directory), ("track", "while_scalar.py", "--again")
    baseline_command = ("python", "-P", "-c", "from asv_jax.cli import main; main()")  # the entry point of 0.1.0
    baseline_seconds = time_command(
        directory, *baseline_command, *arguments, exit_codes=(1,), PYTHONPATH=str(baseline_directory / "src")
    )
    seconds = time_command(directory, "asv-jax", *arguments, exit_codes=(1,))
    label = "track while_scalar.py on 42 releases, against 0.1.0"
    return [
        print_result(
            label,
            f"{seconds:.0f} s / {baseline_seconds:.0f} s",
            f"{seconds / baseline_seconds:.2f}, of 0.67",
            seconds <= baseline_seconds * 2 / 3,
        )
    ]
