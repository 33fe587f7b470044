"""Plans a run of a user's file: finds its cases, and makes a suite of them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from asv_jax.analysis.comparisons import Thresholds
from asv_jax.builds import tool_environments
from asv_jax.builds.base import BuildUnavailableError
from asv_jax.builds.build import Build
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.sampling.file_sampler import FileSampler
from asv_jax.sampling.run import Run, RunPlan
from asv_jax.sampling.sampler import open_locked_sampler
from asv_jax.storage.store import ResultStore
from asv_jax.suites import file_types
from asv_jax.suites.hints import find_hint
from asv_jax.suites.series import Series, Suite
from asv_jax.suites.user_file import UserFile
from asv_jax.system.redaction import redact_and_truncate
from asv_jax.worker.file_types.job import WHOLE_FILE_KEY, CaseEntry, create_case_entry

OUTPUT_DIRECTORY_NAME = "outputs"


@contextmanager
def open_file_plan(
    user_file: UserFile,
    releases: list[BuildSpec],
    thresholds: Thresholds | None = None,
    *,
    keep: bool = False,
    resume: bool = False,
) -> Iterator[tuple[RunPlan, FileSampler]]:
    """With `keep` the results become the last run's, and with `resume` they are added to those."""
    with (
        tool_environments.lease_tools(user_file.file_type.tools, user_file.options.python) as tools,
        open_locked_sampler(
            partial(FileSampler, user_file=user_file, file_type=user_file.file_type, tools=tools)
        ) as sampler,
    ):
        device = user_file.options.device
        if device == "gpu" and not sampler.hardware.gpu:
            raise UserError("No NVIDIA GPU was found. `asv-jax doctor` shows what was, or use --device cpu.")
        environment = user_file.environment.with_gpu(sampler.hardware.gpu if device == "gpu" else None)
        supported_builds = [
            Build.from_spec(environment, release) for release in filter(environment.supports_release, releases)
        ]
        if not supported_builds:
            raise UserError(f"None of these releases runs on Python {environment.python}. Choose another --python.")
        _log_sandbox_notice(sampler)
        suite = file_types.create_suite(
            _discover_cases(sampler, supported_builds), user_file.path.name, user_file.stem, user_file.version, device
        )
        series = select_series(user_file, suite)
        if keep and not resume:
            shutil.rmtree(user_file.last_run_directory, ignore_errors=True)
        directory: Path = user_file.last_run_directory if keep else sampler.scratch_directory / "results"
        sampler.output_directory = directory / OUTPUT_DIRECTORY_NAME
        store = ResultStore(directory)
        store.descriptions.replace_suite(suite, has_results=lambda _: False)
        run = Run(sampler, store, environment, thresholds=thresholds, timeline=releases)
        yield RunPlan(run, releases, [store.suite.series[one.name] for one in series]), sampler


def select_series(user_file: UserFile, suite: Suite) -> list[Series]:
    """Return the selected series in file order. Patterns match case labels as well as series names."""
    series = sorted(suite.series.values(), key=lambda one: one.case_metadata["position"])
    patterns = [pattern.strip() for pattern in user_file.options.patterns or [""]]
    labels = list(dict.fromkeys(one.case_metadata["label"] for one in series))
    selected_labels = {label for label in labels for pattern in patterns if _matches_pattern(pattern, label)}
    named_cases = {one.case for one in series if one.name in patterns}
    if not selected_labels and not named_cases:
        raise UserError(f"No case matches {' or '.join(map(repr, patterns))}. The file has: {', '.join(labels)}.")
    return [one for one in series if one.case_metadata["label"] in selected_labels or one.case in named_cases]


def _matches_pattern(pattern: str, label: str) -> bool:
    try:
        return pattern in label or bool(re.search(pattern, label))
    except re.error:
        return False


def _log_sandbox_notice(sampler: FileSampler) -> None:
    sandbox = sampler.sandbox
    projects = " and ".join(map(str, sandbox.projects[:3])) + (" and others" if sandbox.projects[3:] else "")
    kind = "view" if sandbox.overlay_mode else "copy"
    scope = "outside it" if sandbox.overlay_mode or sandbox.denies_writes else "anywhere"
    log_message(
        f"This runs {sampler.user_file.path.name} many times, each in a throw-away {kind} of {projects}. "
        f"What it writes by an absolute path {scope}, or sends, happens each time."
    )


def _list_cases_by_build(sampler: FileSampler, builds: list[Build]) -> tuple[list[list[CaseEntry]], str]:
    """Return the cases on the newest and oldest build, or else on the middle one, and the last error."""
    case_lists: list[list[CaseEntry]] = []
    error = ""
    build_errors: list[BuildUnavailableError] = []
    required_count = 2 if sampler.file_type.is_program else 1  # a program may take other paths on other builds
    ends = list(dict.fromkeys([builds[-1], builds[0], builds[len(builds) // 2]]))
    for build in [*ends, *(build for build in reversed(builds) if build not in ends)]:
        if len(case_lists) >= required_count or (build not in ends and (case_lists or error)):
            break
        try:
            reply = sampler.list_cases(build)
        except BuildUnavailableError as build_error:
            build_errors.append(build_error)
            continue
        if reply.error:
            error = f"On {build.label}: {redact_and_truncate(reply.error)}"
        else:
            case_lists.append(reply.value.get("cases", []))
    if not case_lists and not error:
        raise build_errors[0]
    return case_lists, error


def _discover_cases(sampler: FileSampler, builds: list[Build]) -> list[CaseEntry]:
    case_lists, error = _list_cases_by_build(sampler, builds)
    entries, name = file_types.merge_case_entries(case_lists), sampler.user_file.path.name
    if sampler.file_type.name == "setup" and case_lists and not entries:  # its `setup` returns something else
        sampler.set_file_type(file_types.FILE_TYPES["script"])
        return _discover_cases(sampler, builds)
    if sampler.file_type.name == "script":
        if not case_lists:
            log_message(f"The functions of {name} cannot be listed. {error}")
        # Only a profiled run shows whether JAX ran: it has a "Rest" entry only if it computed something.
        ran_jax = not case_lists or any(entry["kind"] == "Rest" for entry in entries)
        return [create_case_entry("Script", WHOLE_FILE_KEY, "whole process", ran_jax=ran_jax), *entries]
    if sampler.file_type.name == "setup":
        return entries or [create_case_entry("Call", WHOLE_FILE_KEY)]
    if not case_lists:
        raise UserError(f"{name} cannot be loaded. {error.rstrip('.')}. {find_hint(error)}".strip())
    if not entries:
        raise UserError(
            f"{sampler.file_type.command} finds nothing to run in {name}. If it is a script, add --form script."
        )
    return entries
