"""notes.toml: remarks and upstream links that people attach to findings."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from asv_jax.analysis.history import Finding
from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError, log_message
from asv_jax.suites.series import Series

NOTES_FILE_NAME = "notes.toml"
NOTE_KEYS = {"benchmark", "release", "text", "link"}


@dataclass(frozen=True)
class Note:
    benchmark: str  # a substring of the benchmark's name
    release: BuildSpec | None
    text: str
    link: str

    def matches_series(self, series: Series) -> bool:
        return self.benchmark.lower() in series.name.lower()

    def matches_finding(self, finding: Finding) -> bool:
        matches_release = self.release in (None, finding.after)
        return self.matches_series(finding.series) and matches_release and finding.kind != "improvement"


def read_notes(path: Path, catalogue: Catalogue) -> list[Note]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}. Correct it and publish again.") from None
    tables = {key.lower(): value for key, value in tables.items()}
    entries = tables.get("note", [])
    is_table_array = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if tables.keys() - {"note"} or not is_table_array:
        raise UserError(f"{path} may hold only tables that start with [[note]].")
    notes = []
    for number, table in enumerate(entries, 1):
        fields = {key.lower(): str(value).strip() for key, value in table.items()}
        location = f"Note {number} in {path}"
        if fields.keys() - NOTE_KEYS or not fields.get("benchmark") or not (fields.get("text") or fields.get("link")):
            raise UserError(
                f"{location} needs a benchmark and a text or a link, and may have a release, but no other key."
            )
        if not fields.get("link", "http://").lower().startswith(("http://", "https://")):
            raise UserError(f"{location} has a link that does not start with https://.")
        try:
            release = catalogue.find_release(fields["release"]) if fields.get("release") else None
        except UserError as error:
            raise UserError(f"{location}: {error}") from None
        notes.append(Note(fields["benchmark"], release, fields.get("text", ""), fields.get("link", "")))
    return notes


def warn_about_unmatched(notes: list[Note], series: list[Series]) -> None:
    for number, note in enumerate(notes, 1):
        if not any(map(note.matches_series, series)):
            log_message(
                f"Note {number} in {NOTES_FILE_NAME} is not shown: no benchmark's name has {note.benchmark!r} in it."
            )
