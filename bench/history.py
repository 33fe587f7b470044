"""How long publishing, comparing and reporting take on the recorded history, and on ten copies of it."""

import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

from asv_jax.storage.store import RUNS_DIRECTORY_NAME, ResultStore
from bench.harness import ROOT, create_tracker, print_result, time_command

REPEAT_COUNT = 5  # a shared host can double one timing


def copy_history(directory: Path, machine_count: int) -> None:
    source = ResultStore(ROOT / "machines")
    name = max(source.result_sets.values(), key=lambda result_set: result_set.coverage).machine
    source.suite.save_to(directory / "machines")
    shutil.copy(ROOT / "notes.toml", directory)
    for machine in (f"{name}-{index}" for index in range(machine_count)):
        shutil.copytree(
            source.directory / name / RUNS_DIRECTORY_NAME, directory / "machines" / machine / RUNS_DIRECTORY_NAME
        )
        ResultStore(directory / "machines").register_machine({**source.machines[name], "machine": machine})


def count_committed_megabytes(html: Path) -> float:
    subprocess.run(["git", "init", "-q"], cwd=html, check=True)
    names = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=html, text=True)
    return sum((html / name).stat().st_size for name in names.split("\0") if name) / 1e6


def time_overview(html: Path) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto((html / "index.html").as_uri())
        page.locator("#open .event").first.wait_for()
        return time.perf_counter() - start


def time_clean_publish(directory: Path) -> float:
    shutil.rmtree(directory / "html", ignore_errors=True)
    return time_command(directory, "asv", "publish")


def time_commands(single_directory: Path, tenfold_directory: Path) -> tuple[float, ...]:
    return (
        time_clean_publish(single_directory),
        time_overview(single_directory / "html"),
        time_command(single_directory, "asv", "compare", "v0.4.30", "v0.5.0"),
        time_command(single_directory, "asv-jax", "report", exit_codes=(1,)),
        time_command(single_directory, "asv", "--help"),
        time_clean_publish(tenfold_directory),
    )


def measure_commands(scratch_directory: Path) -> list[bool]:
    single_directory, tenfold_directory = (
        create_tracker(scratch_directory / name, ROOT / "benchmarks") for name in ("history", "history10")
    )
    copy_history(single_directory, 1)
    copy_history(tenfold_directory, 10)
    timings = [time_commands(single_directory, tenfold_directory) for _ in range(REPEAT_COUNT)]
    publish, overview, compare, report, start, publish_ten = map(median, zip(*timings, strict=True))
    size, growth = count_committed_megabytes(single_directory / "html"), publish_ten / publish
    return [
        print_result("Publishing the history", f"{publish:.1f} s", "under 5 s", publish < 5),
        print_result("Committed files", f"{size:.1f} MB", "under 8 MB", size < 8),
        print_result("Loading the overview", f"{overview:.2f} s", "under 1 s", overview < 1),
        print_result("Publishing ten times the data", f"{growth:.1f}x", "at most 10x", growth <= 10),
        print_result("asv compare", f"{compare:.2f} s", "under 2 s", compare < 2),
        print_result("asv-jax report", f"{report:.2f} s", "under 2 s", report < 2),
        print_result("Stock asv's own start, which shows the host's speed", f"{start:.2f} s"),
    ]
