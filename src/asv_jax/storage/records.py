"""The in-memory representation of results. `run_file.py` defines the stored one."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import add, not_
from typing import Any, Literal, NamedTuple

from asv_jax.builds.spec import BuildSpec
from asv_jax.suites.series import Series

SCREENING_METHOD, FIRST_INTERLEAVED_METHOD = 1, 3  # values of `RunInfo.method`


class SampleError(NamedTuple):
    """Why a process gave no value. "lacks" is NaN or out of memory: a failure only for a case that ran before."""

    kind: Literal["failed", "hung", "skipped", "lacks"]
    reason: str

    @property
    def is_failure(self) -> bool:
        return self.kind in ("failed", "hung")


class RunInfo(NamedTuple):
    id: str  # sorts by start time
    method: int
    is_quick: bool

    @property
    def is_screening(self) -> bool:
        """Whether it measured each build alone, and used shared rounds only to confirm a change."""
        return self.method == SCREENING_METHOD

    @property
    def is_interleaved(self) -> bool:
        """Whether the processes of each round were alive together."""
        return self.method >= FIRST_INTERLEAVED_METHOD


class Observation(NamedTuple):
    """The result of one process for one series."""

    run: RunInfo
    round: int
    build: str
    value: float | None
    error: SampleError | None = None
    disturbance: int = 0  # in method 2: percent of the machine that other processes used, or 0 if negligible
    is_retried: bool = False  # in method 2: it was disturbed, and another process replaced it
    seconds: float = 0.0  # its share of the process's duration
    device: str = ""
    output: Any = None  # for a user's file: whether it used JAX, and where its outputs are stored


@dataclass(frozen=True, slots=True)
class Observations:
    """The observations of one series in one run, with a column for each field of `Observation`.

    A history has very many observations, and most operations read one or two fields. The series of one process
    share their columns, so a column must not be mutated.
    """

    run: RunInfo
    rounds: list[int]
    builds: list[str]
    values: list[float | None]
    errors: list[SampleError | None]
    disturbances: list[int]
    retried: list[bool]
    seconds: list[float]
    devices: list[str]
    outputs: list[Any]

    @property
    def _columns(self) -> tuple[list[Any], ...]:
        result_columns = self.rounds, self.builds, self.values, self.errors
        return *result_columns, self.disturbances, self.retried, self.seconds, self.devices, self.outputs

    def __len__(self) -> int:
        return len(self.rounds)

    def __iter__(self) -> Iterator[Observation]:
        return map(Observation, repeat(self.run), *self._columns)

    def __add__(self, other: "Observations") -> "Observations":
        return Observations(self.run, *map(add, self._columns, other._columns))

    def drop_rows(self, mask: Sequence[object]) -> "Observations":
        """Return the observations whose entry in `mask` is false."""
        if not any(mask):
            return self
        keep_mask = list(map(not_, mask))
        return Observations(self.run, *(list(compress(column, keep_mask)) for column in self._columns))

    def filter_by_build(self, build: str) -> "Observations":
        return self.drop_rows([other != build for other in self.builds])

    def drop_skips(self) -> "Observations":
        if not any(self.errors):
            return self
        return self.drop_rows([error and error.kind == "skipped" for error in self.errors])


class CandidateChange(NamedTuple):
    """An unconfirmed difference between two builds. Only rounds from `round` of `run` onwards can confirm it."""

    run: RunInfo
    round: int
    before: str
    after: str
    direction: int  # 1 for an increase, -1 for a decrease and 0 for a failure
    family_size: int  # the number of comparisons that share the family-wise alpha
    confirmed: bool = False  # set by a migration, if the rule that it was measured under accepted it


@dataclass
class SeriesRecords:
    """All records of one series on one machine in one environment."""

    by_run: dict[RunInfo, Observations] = field(default_factory=dict)  # none of which is empty
    candidate_changes: list[CandidateChange] = field(default_factory=list)
    finished: list[frozenset[str]] = field(default_factory=list)  # builds that a run completed together
    skipped: list[tuple[frozenset[str], str]] = field(default_factory=list)  # builds, and the skip reason

    @property
    def observations(self) -> list[Observation]:
        """The rows, which are rebuilt on each access. Repeated operations should read the columns in `by_run`."""
        return [observation for observations in self.by_run.values() for observation in observations]

    def has_values(self) -> bool:
        return any(value is not None for observations in self.by_run.values() for value in observations.values)

    def add_observations(self, added: Observations) -> None:
        if added:
            self.by_run[added.run] = self.by_run[added.run] + added if added.run in self.by_run else added

    def filter_by_run(self, run: RunInfo) -> "SeriesRecords":
        observations = {run: self.by_run[run]} if run in self.by_run else {}
        return SeriesRecords(observations, [change for change in self.candidate_changes if change.run == run])

    def list_attempted_builds(self) -> set[str]:
        """Return the builds with an observation that is not a skip."""
        return set().union(*(observations.drop_skips().builds for observations in self.by_run.values()))

    def list_builds(self) -> set[str]:
        """Return the builds with an observation or a skip reason."""
        observed = (observations.builds for observations in self.by_run.values())
        return set().union(*observed, *(builds for builds, _ in self.skipped))


class ResultSet:
    """The observations of one machine in one environment."""

    def __init__(self, machine: str, environment: dict[str, Any]) -> None:
        """`environment` has asv's `name`, `python`, `requirements` and `env_vars`."""
        self.machine, self.environment = machine, environment
        self.releases: dict[str, BuildSpec] = {}  # by build
        self.installations: dict[str, dict[str, Any]] = {}  # by build, the latest
        self.records: dict[str, dict[str, SeriesRecords]] = {}  # by series and version
        self.profiles: dict[tuple[str, str], str] = {}  # by benchmark and build
        self.import_errors: dict[str, str] = {}
        self.machine_description: dict[str, Any] = {}  # as in machine.json
        # By benchmark and version: the distinct texts that its runs described it with, oldest first.
        self.encoded_descriptions: dict[tuple[str, str], dict[str, None]] = {}
        self.is_damaged = False  # whether a run file of its machine has a line or value that cannot be read

    @property
    def name(self) -> str:
        return str(self.environment["name"])

    @property
    def timeline_key(self) -> str:
        """The key of its timeline of variants, or an empty string for the history of releases."""
        return str(self.environment.get("trial", ""))

    @property
    def coverage(self) -> tuple[int, int]:
        """The number of releases and the number of series, as a sort key."""
        return len(self.releases), len(self.records)

    def get_packages(self, build: str) -> dict[str, str]:
        return dict(self.installations.get(build, {}).get("packages", {}))

    def get_records(self, series: Series) -> SeriesRecords:
        by_version = self.records.get(series.stored_name, {})
        matching_records = [by_version[version] for version in reversed(series.versions) if version in by_version]
        if len(matching_records) == 1:
            return matching_records[0]
        merged = SeriesRecords()
        for records in matching_records:
            for observations in records.by_run.values():
                merged.add_observations(observations)
            merged.candidate_changes += records.candidate_changes
            merged.finished += records.finished
            merged.skipped += records.skipped
        return merged

    def filter_by_run(self, run: RunInfo) -> "ResultSet":
        filtered = copy(self)
        filtered.records = {
            name: {version: records.filter_by_run(run) for version, records in by_version.items()}
            for name, by_version in self.records.items()
        }
        return filtered

    def has_values(self, series: Series) -> bool:
        return self.get_records(series).has_values()

    def is_measured_with_other_code(self, series: Series, build: str) -> bool:
        by_version = self.records.get(series.name, {})
        others = (records for version, records in by_version.items() if version not in series.versions)
        return any(build in observations.builds for records in others for observations in records.by_run.values())

    def list_finished_releases(self) -> set[BuildSpec]:
        all_records = (records for by_version in self.records.values() for records in by_version.values())
        finished = {build for records in all_records for builds in records.finished for build in builds}
        return {release for build, release in self.releases.items() if build in finished}
