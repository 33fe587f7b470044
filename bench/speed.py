"""The time to measure one release of the reference suite, and to reach verdicts on two."""

import json
from pathlib import Path

import asv_runner

from bench.harness import DATA, PAIR, create_tracker, install_releases, print_result, time_command

SUITE = DATA / "reference_suite"
TUNED_OPTIONS = ("--launch-method", "forkserver", "-a", "rounds=6")
TARGET_SPEEDUP = 5


def time_stock_asv(directory: Path, release: str, *options: str, **variables: str) -> float:
    """Stock asv, with no plugin, in the same environment that asv-jax uses."""
    (python,) = install_releases(release).values()
    variables |= {"HOME": str(directory), "PYTHONPATH": str(directory / "packages")}
    return time_command(directory, "asv", "run", "-E", f"existing:{python}", *options, **variables)


def measure_speed(scratch_directory: Path) -> list[bool]:
    stock_directory = scratch_directory / "stock"
    (stock_directory / "packages").mkdir(parents=True)
    (stock_directory / "packages" / "asv_runner").symlink_to(Path(asv_runner.__file__).parent)
    (stock_directory / "asv.conf.json").write_text(
        json.dumps({"version": 1, "repo": ".", "environment_type": "virtualenv", "benchmark_dir": str(SUITE)})
    )
    time_command(stock_directory, "asv", "machine", "--yes", HOME=str(stock_directory))

    tuned_seconds = [time_stock_asv(stock_directory, release, *TUNED_OPTIONS) for release in PAIR]
    release_seconds = time_command(create_tracker(scratch_directory / "one", SUITE), "asv", "run", PAIR[0])
    pair_seconds = time_command(create_tracker(scratch_directory / "two", SUITE), "asv", "run", "..".join(PAIR))

    def print_speedup(label: str, seconds: float, stock_seconds: float) -> bool:
        return print_result(
            label,
            f"{seconds:.1f} s / {stock_seconds:.1f} s",
            f"{stock_seconds / seconds:.1f}x, of {TARGET_SPEEDUP}x",
            stock_seconds >= TARGET_SPEEDUP * seconds,
        )

    return [
        print_speedup("One release, against tuned asv", release_seconds, tuned_seconds[0]),
        print_speedup("A confirmed pair, against tuned asv", pair_seconds, sum(tuned_seconds)),
    ]
