"""The results directory. Only `asv rm` changes an observation, and a damaged file is never modified."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from asv_jax.builds.base import Environment
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.storage import rewriting, run_file
from asv_jax.storage.descriptions import Descriptions
from asv_jax.storage.formats import PARSE_ERRORS, check_format_version, read_versioned_json
from asv_jax.storage.migrations import format_1
from asv_jax.storage.records import ResultSet
from asv_jax.storage.run_file import Line, RunReader, RunWriter
from asv_jax.suites.series import Series, Suite
from asv_jax.system.files import write_atomically

RUNS_DIRECTORY_NAME = "runs"
VARIANTS_DIRECTORY_NAME = "trials"  # runs of non-release builds, which are excluded from the history
ASV_FORMAT = 2
DERIVED_KEY = "derived_from"  # the first key of each asv result file that is generated from the run files
HARDWARE_KEYS = ("arch", "cpu", "num_cpu", "gpu")


def _read_complete_lines(path: Path) -> list[bytes]:
    """Omit an unterminated last line, which a killed or unfinished run can leave."""
    return path.read_bytes().split(b"\n")[:-1]


def _write_lines(path: Path, lines: list[Line]) -> None:
    write_atomically(path, "".join(map(run_file.serialize_line, lines)))


def is_derived(path: Path) -> bool:
    with path.open("rb") as stream:
        return DERIVED_KEY.encode() in stream.read(200)  # 200 bytes allow for leading merge-conflict markers


class ResultStore:
    def __init__(self, directory: Path, *, persist: bool = True) -> None:
        """If `persist` is false, changes stay in memory."""
        self.directory, self.persist = directory, persist
        self.damaged_paths: set[Path] = set()
        self.modified_result_sets: set[ResultSet] = set()  # those that runs were started on
        self._writers: list[RunWriter] = []
        self.descriptions = Descriptions(directory, persist, lambda: self.result_sets.values())
        # By machine and environment: migrated runs that are not saved yet, and their source files.
        self._unsaved_conversions: dict[tuple[str, str], tuple[list[list[Line]], list[Path]]] = {}

    @property
    def suite(self) -> Suite:
        return self.descriptions.current

    def _skip_damaged_file(
        self, path: Path, related_paths: Iterable[Path] = (), consequence: str = "It was skipped"
    ) -> None:
        if path not in self.damaged_paths:
            log_message(
                f"{path} is damaged (truncated, or has merge-conflict markers). {consequence}. Restore it from git."
            )
        self.damaged_paths.update([path, *related_paths])

    @cached_property
    def machines(self) -> dict[str, dict[str, Any]]:
        machines = {}
        for path in sorted(self.directory.glob("*/machine.json")):
            try:
                machines[path.parent.name] = read_versioned_json(path, "version", 1)
            except PARSE_ERRORS:
                self._skip_damaged_file(path)
        if any(path.parent.name not in machines for path in self.directory.glob(f"*/{RUNS_DIRECTORY_NAME}")):
            recorded = (result_set for result_set in self.result_sets.values() if result_set.machine_description)
            return {result_set.machine: result_set.machine_description for result_set in recorded} | machines
        return machines

    def register_machine(self, machine: dict[str, str]) -> None:
        name = machine["machine"]
        recorded = self.machines.get(name)
        if recorded and any(recorded.get(key, "") != machine[key] for key in HARDWARE_KEYS):
            recorded_hardware = ", ".join(str(recorded[key]) for key in HARDWARE_KEYS if recorded.get(key))
            raise UserError(
                f"The machine {name!r} was recorded on other hardware ({recorded_hardware}). Choose another --machine."
            )
        self.machines.setdefault(name, {**machine, "version": 1})
        self._save_machine(name)

    def _save_machine(self, name: str) -> None:
        path = self.directory / name / "machine.json"
        if self.persist and not path.exists():
            write_atomically(path, json.dumps(self.machines[name], indent=4) + "\n")

    def restore_descriptions(self) -> None:
        """Write to benchmarks.json and each machine.json the descriptions that only the run files have."""
        self.descriptions.save_restored()
        for name in self.machines:
            self._save_machine(name)

    @cached_property
    def result_sets(self) -> dict[tuple[str, str], ResultSet]:
        """The results of releases, by machine and environment."""
        result_sets: dict[tuple[str, str], ResultSet] = {}

        def create_reader(machine: str, header: Line) -> RunReader:
            environment = header["environment"]
            result_set = result_sets.setdefault((machine, environment["name"]), ResultSet(machine, environment))
            return RunReader(result_set, header)

        legacy_paths = [path for path in self._list_result_paths() if not is_derived(path)]
        for (machine, environment), records in format_1.load_records(legacy_paths, self._skip_damaged_file).items():
            converted = format_1.convert_records(list(records.values()), self.descriptions.stored)
            runs = [lines for lines in converted if not self._get_run_path(machine, lines).exists()]
            for header, *lines in runs:
                run_reader = create_reader(machine, header)
                for line in lines:
                    run_reader.apply(line)
            self._unsaved_conversions[machine, environment] = runs, list(records)
        for path in sorted(self.directory.glob(f"*/{RUNS_DIRECTORY_NAME}/*{run_file.RUN_FILE_SUFFIX}")):
            self._load_run(path, create_reader)
        self._mark_damaged(result_sets.values(), RUNS_DIRECTORY_NAME)
        return result_sets

    def _mark_damaged(self, result_sets: Iterable[ResultSet], directory_name: str) -> None:
        directories = {path.parent for path in self.damaged_paths}
        for result_set in result_sets:
            result_set.is_damaged = self.directory / result_set.machine / directory_name in directories

    @cached_property
    def variant_results(self) -> dict[tuple[str, str, str], ResultSet]:
        """The results of other builds, by machine, environment and timeline, the most recently measured last."""
        result_sets: dict[tuple[str, str, str], ResultSet] = {}

        def create_reader(machine: str, header: Line) -> RunReader:
            empty_set = ResultSet(machine, header["environment"])
            key = machine, empty_set.name, empty_set.timeline_key
            result_sets[key] = result_sets.pop(key, empty_set)
            return RunReader(result_sets[key], header)

        paths = self.directory.glob(f"*/{VARIANTS_DIRECTORY_NAME}/*{run_file.RUN_FILE_SUFFIX}")
        for path in sorted(paths, key=lambda path: path.name):
            self._load_run(path, create_reader)
        self._mark_damaged(result_sets.values(), VARIANTS_DIRECTORY_NAME)
        return result_sets

    def _load_run(self, path: Path, create_reader: Callable[[str, Line], RunReader]) -> None:
        run_reader = None
        for text in _read_complete_lines(path):
            try:
                line = json.loads(text)
                if run_reader:
                    run_reader.apply(line)
                else:
                    check_format_version(path, line["format"], run_file.FORMAT)
                    run_reader = create_reader(path.parents[1].name, line)
            except PARSE_ERRORS:
                self._skip_damaged_file(path, consequence="Only its valid lines were read")
        if run_reader and run_reader.invalid_values:
            log_message(
                f"{path} has the invalid value {run_reader.invalid_values[0]}, which was skipped. Restore it from git."
            )
            self.damaged_paths.add(path)

    def _list_result_paths(self) -> list[Path]:
        """Return the paths of asv's result files."""
        return sorted(path for path in self.directory.glob("*/*.json") if path.name != "machine.json")

    def _list_run_paths(self, machine: str) -> list[Path]:
        return list((self.directory / machine / RUNS_DIRECTORY_NAME).glob(f"*{run_file.RUN_FILE_SUFFIX}"))

    def _get_run_path(self, machine: str, lines: list[Line]) -> Path:
        return self.directory / machine / RUNS_DIRECTORY_NAME / f"{lines[0]['run']}{run_file.RUN_FILE_SUFFIX}"

    def save_conversion(self, result_set: ResultSet) -> None:
        """Replace the legacy files of `result_set` with the run files that they were converted to."""
        runs, source_paths = self._unsaved_conversions.pop((result_set.machine, result_set.name), ([], []))
        for lines in runs:
            _write_lines(self._get_run_path(result_set.machine, lines), lines)
        for path in source_paths:
            format_1.remove_files(path)

    def list_releases(self) -> set[BuildSpec]:
        return {release for result_set in self.result_sets.values() for release in result_set.releases.values()}

    def has_values(self, series: Series) -> bool:
        return any(result_set.has_values(series) for result_set in self.result_sets.values())

    def load_catalogue(self) -> Catalogue:
        return Catalogue.load_default(self.list_releases())

    def list_uncatalogued_releases(self) -> set[BuildSpec]:
        """Return the recorded releases if the catalogue lacks one. File names decide that, so no result is read."""
        known_hashes = {release.hash[:8] for release in Catalogue.load_default().releases_by_version.values()}
        has_unknown_hash = any(path.name[:8] not in known_hashes for path in self._list_result_paths())
        return self.list_releases() if has_unknown_hash else set()

    def start_run(self, machine: str, environment: Environment, quick: bool, timeline_key: str = "") -> RunWriter:
        settings = {"python": environment.python, "requirements": environment.pins, "env_vars": environment.variables}
        description = {"name": environment.name, **settings}
        if timeline_key:
            empty_set = ResultSet(machine, {**description, "trial": timeline_key})
            result_set = self.variant_results.setdefault((machine, environment.name, timeline_key), empty_set)
        else:
            result_set = self.result_sets.setdefault((machine, environment.name), ResultSet(machine, description))
            self.modified_result_sets.add(result_set)
        result_set.machine_description = self.machines.get(machine, {})
        directory = self.directory / machine / (VARIANTS_DIRECTORY_NAME if timeline_key else RUNS_DIRECTORY_NAME)
        self._writers.append(RunWriter(result_set, directory if self.persist else None, quick))
        return self._writers[-1]

    def end_runs(self) -> None:
        """Compact the files of the runs that this store started, keeping every observation."""
        while self._writers:
            if (path := self._writers.pop().path) and path.exists():
                _write_lines(path, rewriting.join_lines(list(map(json.loads, _read_complete_lines(path)))))

    def remove_results(self, result_set: ResultSet, keys_to_remove: set[tuple[str, str]]) -> None:
        """Remove the observations of each (build, benchmark) pair in `keys_to_remove`."""
        for path in self.damaged_paths.intersection(self._list_run_paths(result_set.machine)):
            raise UserError(f"Nothing is removed from {result_set.machine} until {path} is restored or deleted.")
        self.save_conversion(result_set)
        for path in self._list_run_paths(result_set.machine):
            lines = list(map(json.loads, _read_complete_lines(path)))
            if lines and lines[0]["environment"]["name"] == result_set.name:
                kept_lines = [kept for line in lines for kept in rewriting.remove_from_line(line, keys_to_remove)]
                if remaining_lines := rewriting.prune_lines(kept_lines):
                    _write_lines(path, remaining_lines)
                else:
                    path.unlink()
