"""pytest files and directories, run by pytest. Only the timing loop of the `benchmark` fixture is replaced.

If no test uses that fixture, each test is timed once, as it runs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from asv_jax.worker.file_types.collectors import Collector
from asv_jax.worker.file_types.compile_monitor import COMPILE_MONITOR
from asv_jax.worker.file_types.job import CaseEntry, FileJob, create_case_entry
from asv_jax.worker.file_types.synchronization import make_blocking

# Ignore a project's `addopts`, which are for its test runs: coverage, several workers, or skipping benchmarks.
OPTIONS = ["-q", "--no-header", "--override-ini=addopts=", "--capture=no", "--tb=native", "--benchmark-quiet"]


class _Session:
    """A pytest plugin that records the collected items and the first error."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.error: BaseException | None = None
        self.failed_paths: list[Path] = []
        self.skip_reason = ""

    def pytest_collection_finish(self, session: Any) -> None:
        self.items = list(session.items)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        self.error = self.error or error
        self.failed_paths.append(node.path)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped:
            self.skip_reason = getattr(report, "wasxfail", None) or str(report.longrepr[-1]).removeprefix("Skipped: ")

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Iterator[None]:
        try:
            return (yield)
        except Exception as error:
            self.error = getattr(error, "cause", error)
            raise

    def run_pytest(self, job: FileJob, targets: list[Path], *options: str) -> None:
        sys.path.insert(0, str(Path.cwd()))  # as `python -m pytest` does
        os.environ.pop("PYTEST_ADDOPTS", None)
        status = pytest.main([*map(str, targets), *OPTIONS, *options, *job.arguments], plugins=[self])
        if status == pytest.ExitCode.USAGE_ERROR and not self.error:
            raise ChildProcessError("pytest refuses its options or its configuration. Run it by itself to see why")


def _get_directory(job: FileJob) -> Path:
    return job.path if job.path.is_dir() else job.path.parent


def discover_cases(job: FileJob) -> list[CaseEntry]:
    """Report a file that cannot be imported as one failing case, and continue with the others."""
    session = _Session()
    session.run_pytest(job, [job.path / test for test in job.tests] or [job.path], "--collect-only")
    if session.error and not session.items:
        raise session.error
    benchmarks = [item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())]
    failed_files = [os.path.relpath(path, _get_directory(job)) for path in session.failed_paths]
    entries = [create_case_entry("Benchmark" if benchmarks else "Test", file) for file in failed_files]
    for item in benchmarks or session.items:
        file, test = os.path.relpath(item.path, _get_directory(job)), item.nodeid.partition("::")[2]
        params = getattr(getattr(item, "callspec", None), "params", {})
        entries.append(
            create_case_entry(
                "Benchmark" if benchmarks else "Test",
                f"{file}::{test}",
                f"{file}::{test}" if job.path.is_dir() else test,
                params={name: str(value) for name, value in params.items() if isinstance(value, (str, int, float))},
            )
        )
    return entries


def _patch_benchmark_fixture(key: str, collector: Collector) -> None:
    def measure_work(fixture: Any, work: Callable[[], Any], before: Callable[[], object] | None = None) -> Any:
        output = collector.measure_repeated(key, make_blocking(work), before)
        fixture._make_stats(1).update(collector.values.get(key, {}).get("time_run", 1.0))  # for tests that read them
        return output

    def time_plain(fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return measure_work(fixture, lambda: function(*args, **kwargs))

    def time_pedantic(
        fixture: Any, target: Any, args: Any = (), kwargs: Any = None, setup: Any = None, **options: Any
    ) -> Any:
        arguments = [args, kwargs or {}]

        def set_up() -> None:
            arguments[:] = make_blocking(setup)() or arguments if setup else arguments

        def reset_arguments() -> None:
            if options.get("teardown"):
                options["teardown"](*arguments[0], **arguments[1])
            set_up()

        set_up()
        before = reset_arguments if setup or options.get("teardown") else None
        return measure_work(fixture, lambda: target(*arguments[0], **arguments[1]), before)

    BenchmarkFixture._raw, BenchmarkFixture._raw_pedantic = time_plain, time_pedantic


class _SingleTestSession(_Session):
    def __init__(self, case: CaseEntry, collector: Collector) -> None:
        super().__init__()
        self.case, self.collector = case, collector

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if item.nodeid.partition("::")[2] == self.case["key"].partition("::")[2]]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        if self.case["kind"] != "Test":
            return (yield)
        with self.collector.measure_once(self.case["key"]):
            result = yield
        COMPILE_MONITOR.record_program_count(self.case["key"])
        return result


def run_cases(job: FileJob, collector: Collector) -> None:
    (case,) = job.cases
    session = _SingleTestSession(case, collector)
    _patch_benchmark_fixture(case["key"], collector)
    session.run_pytest(job, [_get_directory(job) / case["key"].partition("::")[0]])
    if session.error:
        raise session.error
    if session.skip_reason or case["key"] not in collector.values:
        default_reason = "it does not call its benchmark fixture" if session.items else "there is no such test here"
        collector.record_error(case["key"], "skipped", session.skip_reason or default_reason)
