"""Decides how each part of the file system appears in a view of a user's project.

A view mirrors the file system under a scratch directory, so that every relative path and every path made from
`__file__` stays inside it. The project is overlaid where the system can do that, and otherwise copied. So are nearby
paths, up to `NEARBY_COPY_LIMIT`. Other paths are linked read-only, or are blocked if they cannot be protected.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from asv_jax.suites import projects
from asv_jax.suites.projects import SYSTEM_DIRECTORIES, is_below, is_environment, list_entries, remove_nested_paths

OVERLAY_COST_IN_FILES = 50  # mounting one overlay takes about as long as checking this many copied files
MAX_SCANNED_ENTRIES = 20_000  # near the project, in the search for what is cheap to copy
# Programs write to these by absolute path, and keep no data of a project there.
RUNTIME_DIRECTORIES = tuple(map(Path, ("/proc", "/sys", "/dev", "/run", "/var", "/etc")))


@dataclass(frozen=True)
class CopyLimit:
    file_count: int
    size_bytes: int


PROJECT_COPY_LIMIT = CopyLimit(50_000, 2 * 10**9)
NEARBY_COPY_LIMIT = CopyLimit(2_000, 10**8)  # for the total of all paths near the project


class CopyLimitError(Exception):
    pass


@dataclass
class Layout:
    """Real paths, grouped by how the view represents them. A directory precedes its entries."""

    directories: list[Path] = field(default_factory=list)
    copied: list[Path] = field(default_factory=list)
    overlaid: list[Path] = field(default_factory=list)
    shared: list[Path] = field(default_factory=list)  # symlinked, so that writes change the real files
    read_only: list[Path] = field(default_factory=list)
    external: list[Path] = field(default_factory=list)  # read-only too, but must stay writable by absolute path
    size_bytes: int = 0  # of the copied files

    @property
    def file_count(self) -> int:
        return len(self.directories) + len(self.copied) + OVERLAY_COST_IN_FILES * len(self.overlaid)

    def extend(self, other: "Layout") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def _read_mount_points() -> list[Path]:
    def unescape_path(text: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), text))

    return [Path(unescape_path(line.split()[4])) for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]


class LayoutPlanner:
    def __init__(
        self, project_paths: list[Path], shared: list[Path], cache_directory: Path, *, overlays: bool, rootless: bool
    ) -> None:
        self.projects, self.shared, self.cache_directory = project_paths, shared, cache_directory
        self.overlays, self.rootless = overlays, rootless
        self._nearby_roots = [next(filter(projects.is_home_or_temporary, path.parents), path) for path in self.projects]
        # An overlay shows one file system, and would hide whatever is mounted below it.
        mount_points = _read_mount_points() if overlays else []
        self._mount_ancestors = {parent for point in mount_points for parent in point.parents}

    def _has_other_owner(self, directory: Path) -> bool:
        """A rootless overlay cannot take writes to a directory that belongs to another user or group."""
        stat_result = directory.stat()
        is_owned = (stat_result.st_uid, stat_result.st_gid) == (os.geteuid(), os.getegid())
        return self.rootless and not is_owned and os.access(directory, os.W_OK)

    def _can_overlay(self, directory: Path) -> bool:
        if not self.overlays or directory in self._mount_ancestors or not os.access(directory, os.R_OK | os.X_OK):
            return False
        written = [project for project in self.projects if project.is_relative_to(directory)] or [directory]
        return not any(map(self._has_other_owner, written))

    def _add_directory(self, directory: Path, layout: Layout, limit: CopyLimit) -> None:
        contains_project = any(project.is_relative_to(directory) for project in self.projects)
        if not contains_project and directory in RUNTIME_DIRECTORIES:
            layout.external.append(directory)
        elif self._can_overlay(directory):
            layout.overlaid.append(directory)
        elif not contains_project and directory == self.cache_directory:
            layout.external.append(directory)
        elif not contains_project and (directory in SYSTEM_DIRECTORIES or is_environment(directory)):
            layout.read_only.append(directory)
        else:
            layout.directories.append(directory)
            for entry in list_entries(directory):
                self._add_entry(entry, layout, limit)

    def _add_entry(self, entry: os.DirEntry[str], layout: Layout, limit: CopyLimit) -> None:
        path = Path(entry)
        if path in self.shared:
            layout.shared.append(path)
        elif entry.is_dir(follow_symlinks=False):
            self._add_directory(path, layout, limit)
        elif entry.is_symlink() or (entry.is_file() and os.access(entry, os.R_OK)):
            layout.copied.append(path)
            layout.size_bytes += entry.stat(follow_symlinks=False).st_size
        else:
            layout.read_only.append(path)
        if layout.file_count > limit.file_count or layout.size_bytes > limit.size_bytes:
            raise CopyLimitError

    def _find_roots(self) -> list[Path]:
        """Return the projects, each widened to the highest directory that one overlay can cover."""
        roots: list[Path] = []
        widened_roots = self.projects
        while widened_roots != roots:
            roots = widened_roots
            widened_roots = remove_nested_paths([*roots, *filter(self._can_overlay, (root.parent for root in roots))])
        return roots

    def _is_near(self, entry: os.DirEntry[str]) -> bool:
        """Return whether `entry` is likely to be used by a relative path, as `../results` is.

        That holds up to the first home or temporary directory above a project, except for that directory's hidden
        entries, such as ~/.cache.
        """
        path = Path(entry)
        is_hidden = entry.name.startswith(".") and projects.is_home_or_temporary(path.parent)
        if is_hidden or (entry.is_dir(follow_symlinks=False) and projects.is_home_or_temporary(path)):
            return False
        return any(map(path.parent.is_relative_to, self._nearby_roots))

    def _plan_nearby_entries(self, entries: list[os.DirEntry[str]]) -> Layout:
        """`entries` are those of the directories above the project, nearest first."""
        layout, scanned_count = Layout(), 0
        for entry in entries:
            with suppress(FileNotFoundError):  # another process may remove its temporary files
                if Path(entry) in self.shared:
                    layout.shared.append(Path(entry))
                elif entry.is_symlink():
                    layout.copied.append(Path(entry))
                elif not self._is_near(entry):
                    (layout.read_only if Path(entry) == Path("/usr") else layout.external).append(Path(entry))
                else:
                    files_left = NEARBY_COPY_LIMIT.file_count - layout.file_count
                    bytes_left = NEARBY_COPY_LIMIT.size_bytes - layout.size_bytes
                    limit = CopyLimit(min(files_left, MAX_SCANNED_ENTRIES - scanned_count), bytes_left)
                    entry_layout = Layout()
                    try:
                        self._add_entry(entry, entry_layout, limit)
                        layout.extend(entry_layout)
                    except CopyLimitError:
                        layout.read_only.append(Path(entry))
                    scanned_count += entry_layout.file_count
        return layout

    def create_layout(self) -> Layout:
        roots = self._find_roots()
        external_shared = [path for path in self.shared if not is_below(path, roots)]
        ancestors = sorted({parent for path in (*roots, *external_shared) for parent in path.parents})
        ancestors = [directory for directory in ancestors if not is_below(directory, external_shared)]
        layout = Layout()
        for root in roots:
            self._add_directory(root, layout, PROJECT_COPY_LIMIT)
        layout.directories[:0] = ancestors
        covered = {*ancestors, *roots}
        nearest_first = sorted(ancestors, key=lambda directory: -len(directory.parts))
        entries = [entry for parent in nearest_first for entry in list_entries(parent) if Path(entry) not in covered]
        layout.extend(self._plan_nearby_entries(entries))
        return layout
