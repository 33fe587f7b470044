"""The request for one process to run a user's file."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

CaseEntry = dict[str, Any]

# Counts of calls and compilations, by scope and description. One process reports all counts of a scope. A scope is
# None if a time budget determines its counts.
CallCounts = dict[str, Optional[dict[str, int]]]
SCRIPT_SCOPE = "the script"  # the scope that counts all of a script's compiled programs
WHOLE_FILE_KEY = ""  # the key of a case that is the file itself


@dataclass
class FileJob:
    file_type_module: str
    real_file: str
    arguments: list[str]
    device: str
    directory: str  # kept between the processes of one case on one build
    mirror: str = ""  # the root of the process's view
    may_wait: bool = True  # see `source.may_wait`
    tests: list[str] = field(default_factory=list)  # if `file` is a directory, its pytest files
    cases: list[CaseEntry] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)  # the metrics to measure for each case
    output_directory: str = ""  # where to save what the file returns or prints, or "" to discard it
    perturbation: str = ""  # see `perturbations.py`
    inspector: str = ""  # see `collectors.InspectionCollector`
    inspector_directory: str = ""

    @property
    def file(self) -> str:
        """The path inside the view of the user's project."""
        return self.mirror + self.real_file

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def is_timed_once(self) -> bool:
        """Whether it times anything but repeated calls, so that no other process may run beside it."""
        is_repeated = all(case["kind"] in ("Call", "Benchmark", "Timeit") for case in self.cases)
        methods = {"time_compile", "track_first_call", *([] if is_repeated else ["time_run"])}
        return not methods.isdisjoint(self.methods)

    def set_script_context(self) -> None:
        """Set `sys.path` and `sys.argv` as `python FILE` would."""
        sys.path.insert(0, str(self.path.parent))
        sys.argv = [self.file, *self.arguments]


def create_case_entry(kind: str, key: str, name: str | None = None, **fields: Any) -> CaseEntry:
    """`kind` is a case kind of `suites/file_types.py`. `key` identifies the case on any build; `name` is displayed."""
    return {"kind": kind, "key": key, "name": key if name is None else name, **fields}
