"""Creates builds from JAX's commits and working copies. Nothing is compiled: each runs on a released jaxlib."""

import hashlib
import io
import os
import re
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.version import Version

from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.git import Commit, Repository
from asv_jax.builds.overlay import Overlay, SourceTree
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError

VERSION_FILE = "jax/version.py"


def _parse_version(text: str, name: str) -> Version | None:
    match = re.search(rf"""(?m)^{name}\b[^=\n]*= *["'](\d[\w.+]*)["']""", text)
    return Version(match[1]) if match else None


@dataclass(frozen=True)
class JaxlibConstraints:
    """The jaxlib versions that a commit accepts."""

    min_version: Version
    preferred_version: Version  # the version that its setup.py installs
    max_version: Version

    @classmethod
    def parse_sources(cls, version_file: str, setup_file: str) -> "JaxlibConstraints | None":
        jax_version = _parse_version(version_file, "_version")
        min_version = _parse_version(version_file, "_minimum_jaxlib_version")
        if not jax_version or not min_version:
            return None
        unreleased = _parse_version(version_file, "_release_version") or Version(f"{jax_version}.dev0")
        return cls(min_version, _parse_version(setup_file, "_current_jaxlib_version") or unreleased, jax_version)

    def allows_version(self, jaxlib: Version) -> bool:
        return self.min_version <= jaxlib <= self.max_version

    def find_release(self, catalogue: Catalogue) -> BuildSpec | None:
        """Return the release of `preferred_version`, or else the nearest compatible release."""
        compatible = [release for release in catalogue.releases if self.allows_version(release.sort_key)]
        not_newer = [release for release in compatible if release.sort_key <= self.preferred_version]
        return not_newer[-1] if not_newer else next(iter(compatible), None)


def read_jaxlib_constraints(repository: Repository, commits: list[Commit]) -> list[JaxlibConstraints | None]:
    version_files, setup_files = (repository.read_file(commits, path) for path in (VERSION_FILE, "setup.py"))
    return list(map(JaxlibConstraints.parse_sources, version_files, setup_files))


@dataclass(frozen=True)
class JaxlibChoice:
    """The release whose dependencies a commit runs on, and any wheel to use in place of its jaxlib."""

    release: BuildSpec
    wheels: tuple[str, ...] = ()

    @classmethod
    def from_constraints(cls, constraints: JaxlibConstraints | None, catalogue: Catalogue, name: str) -> "JaxlibChoice":
        if not constraints:
            raise UserError(f"{name} is not JAX: it has no {VERSION_FILE} that gives its versions.")
        if release := constraints.find_release(catalogue):
            return cls(release)
        if constraints.max_version < catalogue.releases[0].sort_key:
            raise UserError(f"{name} is too old: the history starts at {catalogue.releases[0].name}.")
        raise UserError(
            f"{name} needs jaxlib {constraints.min_version}, which is not released or was yanked. "
            "Name a wheel of it with --jaxlib, or with ASV_JAX_JAXLIB for asv's commands."
        )

    def create_spec(self, tree: SourceTree) -> BuildSpec:
        return self.release.create_variant(tree.label, overlay=Overlay(tree, self.wheels))


def get_tree(repository: Repository, commit: Commit) -> SourceTree:
    return SourceTree(commit.short_id, partial(repository.create_archive, commit, "jax"), repository, commit)


def is_checkout(directory: Path) -> bool:
    return (directory / VERSION_FILE).is_file()


def read_checkout_constraints(directory: Path) -> JaxlibConstraints | None:
    files = (directory / VERSION_FILE, directory / "setup.py")
    version_file, setup_file = (file.read_text(encoding="utf-8-sig") if file.exists() else "" for file in files)
    return JaxlibConstraints.parse_sources(version_file, setup_file)


def snapshot_working_tree(directory: Path, repository: Repository | None) -> SourceTree:
    """Read the files now, so that edits made during a run are not measured under this label."""
    commit = repository.get_commit("HEAD") if repository else None
    if repository and commit and not repository.is_edited("jax"):
        return get_tree(repository, commit)
    buffer, content_hash = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(buffer, "w") as archive:
        for parent, subdirectories, names in os.walk(directory / "jax"):
            subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
            for path in filter(Path.is_file, (Path(parent, name) for name in sorted(names))):
                name, data = str(path.relative_to(directory)), path.read_bytes()
                archive.writestr(name, data)
                content_hash.update(os.fsencode(name) + data)
    label = f"{commit.short_id}+edits" if commit else "checkout"
    return SourceTree(f"{label}.{content_hash.hexdigest()[:6]}", buffer.getvalue, repository, commit, is_edited=True)
