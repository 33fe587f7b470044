"""The list of releases, and the names and ranges that select from it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.system.files import get_cache_directory, write_atomically

OLDEST_VERSION = Version("0.4.24")
COMMITTED_CATALOGUE_PATH = Path(__file__).with_name("catalogue.json")


class UnknownReleaseError(UserError):
    pass


def read_releases(path: Path) -> list[BuildSpec]:
    rows = json.loads(path.read_bytes()) if path.exists() else []
    return [BuildSpec(row["version"], row["date"], tuple(row["pythons"]), row["yanked"]) for row in rows]


def serialize_release(release: BuildSpec) -> dict[str, object]:
    return {"version": release.label, "date": release.date, "pythons": release.pythons, "yanked": release.yanked}


def write_releases(path: Path, releases: Iterable[BuildSpec]) -> None:
    write_atomically(path, "[\n" + ",\n".join(json.dumps(serialize_release(r)) for r in sorted(releases)) + "\n]\n")


def get_cached_catalogue_path() -> Path:
    """Return the path of the file that caches releases and yanks missing from the committed catalogue."""
    return get_cache_directory() / "releases.json"


class Catalogue:
    def __init__(self, releases: Iterable[BuildSpec]) -> None:
        """If `releases` has two entries for one version, the later one takes precedence."""
        self.releases_by_version = {release.sort_key: release for release in releases}
        self.releases = sorted(release for release in self.releases_by_version.values() if not release.yanked)

    @classmethod
    def load_default(cls, recorded: Iterable[BuildSpec] = ()) -> "Catalogue":
        """Load the committed and cached catalogues. `recorded` lets results from a newer checkout open offline."""
        return cls([*recorded, *read_releases(COMMITTED_CATALOGUE_PATH), *read_releases(get_cached_catalogue_path())])

    def find_release(self, name: str) -> BuildSpec:
        text = name.strip().lower()
        if text.endswith("^"):
            return self.get_predecessor(self.find_release(text[:-1]))
        if text in ("latest", "head"):
            return self.releases[-1]
        if re.fullmatch("[0-9a-f]{7,40}", text):
            for release in self.releases_by_version.values():
                if release.hash.startswith(text):
                    return release
        try:
            version = Version(re.sub(r"^jax(-|==| )?", "", text))
        except InvalidVersion:
            raise UnknownReleaseError(
                f"{name!r} is not a JAX release. Name one like {self.releases[-1].name}, or a range like "
                f"{self.releases[0].name}..{self.releases[-1].name}."
            ) from None
        if version < OLDEST_VERSION:
            raise UserError(f"JAX {version} is too old: the history starts at {self.releases[0].name}.")
        if version not in self.releases_by_version:
            raise UnknownReleaseError(f"There is no JAX release {version}. {self._describe_nearest_releases(version)}")
        if self.releases_by_version[version].yanked:
            raise UserError(f"JAX {version} was yanked. {self._describe_nearest_releases(version)}")
        return self.releases_by_version[version]

    def _describe_nearest_releases(self, version: Version) -> str:
        below = [r.name for r in self.releases if r.sort_key < version][-1:]
        above = [r.name for r in self.releases if r.sort_key > version][:1]
        return f"Nearest: {' and '.join(below + above)}."

    def get_predecessor(self, release: BuildSpec) -> BuildSpec:
        earlier = [r for r in self.releases if r < release]
        if not earlier:
            raise UserError(f"{release.name} is the oldest release, so it has none before it. Name a later one.")
        return earlier[-1]

    def select_releases(self, spec: str) -> list[BuildSpec]:
        """Return the releases named by `ALL`, `A`, `A^!`, `A..B`, `A..` or `..B`, or several of these, oldest first."""
        tokens = re.split(r"[\s,]+", re.sub(r"\s*\.{2,3}\s*", "..", spec).strip(" \t\r\n,"))
        return sorted({release for token in tokens for release in self._select_range(token)})

    def _select_range(self, token: str) -> list[BuildSpec]:
        if token.upper() in ("ALL", "TAGS"):
            return self.releases
        if ".." not in token:
            return [self.find_release(token.removesuffix("^!"))]
        start, end = token.split("..", 1)
        first = self.find_release(start) if start else self.releases[0]
        last = self.find_release(end) if end else self.releases[-1]
        if last < first:
            raise UserError(f"The range {token} is reversed. Put the older release first: {last.name}..{first.name}.")
        return [r for r in self.releases if first.sort_key <= r.sort_key <= last.sort_key]

    def select_unrecorded(self, recorded: Iterable[BuildSpec]) -> list[BuildSpec]:
        """Return the releases that are not in `recorded`, each with its predecessor as a baseline."""
        recorded_releases = set(recorded)
        unrecorded_indices = [i for i, release in enumerate(self.releases) if release not in recorded_releases]
        return [self.releases[i] for i in sorted({j for i in unrecorded_indices for j in (i - 1, i) if j >= 0})]
