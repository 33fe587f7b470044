"""Gives each process an unmodified view of the user's project, and discards what the process writes there."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from asv_jax.errors import UserError
from asv_jax.suites import layout, projects
from asv_jax.suites.mirror import Mirror
from asv_jax.system.files import get_cache_directory
from asv_jax.worker import view
from asv_jax.worker.view import View

ROOTLESS_SITE_DIRECTORY = Path(view.__file__).with_name("rootless")
ALWAYS_WRITABLE = (Path("/dev"), Path("/proc"))  # even for a project at /


@dataclass(frozen=True)
class OverlayMode:
    rootless: bool
    in_memory: bool  # a network file system, or a container's own overlay, cannot hold the changes


OVERLAY_MODES = [OverlayMode(rootless, in_memory) for rootless in (False, True) for in_memory in (False, True)]


def _succeeds_in_child(action: Callable[[], None]) -> bool:
    with suppress(subprocess.SubprocessError):
        return subprocess.run([sys.executable, "-I", "-S", "-c", ""], preexec_fn=action).returncode == 0
    return False


def can_overlay(mode: OverlayMode, scratch_directory: Path) -> bool:
    """Some file systems accept an overlay, and then cannot record that a directory was replaced."""
    with tempfile.TemporaryDirectory(dir=scratch_directory) as probe_root:
        real, mirror, layers, read_only_root = (f"{probe_root}/{part}" for part in ("real", "mirror", "layers", "root"))
        for directory in (f"{real}/old/inner", mirror + real, layers, read_only_root):
            Path(directory).mkdir(parents=True)
        probe = View(mirror, real, [real], layers=layers, overlaid=[real], read_only_root=read_only_root)

        def replace_directory() -> None:
            view.enter_view(replace(probe, **asdict(mode)))
            shutil.rmtree("old")
            Path("old").mkdir()

        return _succeeds_in_child(replace_directory)


def can_deny_writes(scratch_directory: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=scratch_directory) as probe_root:
        denied = Path(probe_root, "denied")
        denied.write_text("kept")

        def truncate_denied_file() -> None:
            view.enter_view(View("", probe_root, [str(denied)], temporary_directory="/dev"))
            with suppress(PermissionError):
                os.truncate(denied, 0)

        return _succeeds_in_child(truncate_denied_file) and denied.read_text() == "kept"


class Sandbox:
    def __init__(self, file: Path, shared: list[Path], scratch_directory: Path) -> None:
        """`shared` holds paths that the user lets the file use as they are."""
        self.scratch_directory = scratch_directory
        self.file = Path(f"{self._get_mirror_root(0)}{file}")  # in the view of a process that runs alone
        start_paths = [file if file.is_dir() else file.parent, Path.cwd()]
        self.projects = projects.find_project_directories(start_paths, [get_cache_directory(), *shared])
        self._shared = [path for path in shared if not any(start.is_relative_to(path) for start in self.projects)]
        self._read_only_root = scratch_directory / "read-only"
        self._read_only_root.mkdir()
        self._mirrors: dict[int, Mirror] = {}
        self.denies_writes = False
        modes = (mode for mode in OVERLAY_MODES if sys.platform == "linux" and can_overlay(mode, scratch_directory))
        if not any(map(self._try_overlays, modes)):
            self.denies_writes = can_deny_writes(scratch_directory)
            self._plan_view(None)

    def _get_mirror_root(self, index: int) -> Path:
        return self.scratch_directory / f"view-{index}"

    @property
    def max_view_count(self) -> int:
        """How many views may exist at once: as many as fit the limit of one copy, and at least a pair."""
        limit, used = layout.PROJECT_COPY_LIMIT, self._layout
        return max(2, min(limit.size_bytes // (used.size_bytes or 1), limit.file_count // (used.file_count or 1)))

    @property
    def python_path(self) -> str:
        return str(ROOTLESS_SITE_DIRECTORY) if self.overlay_mode and self.overlay_mode.rootless else ""

    def _try_overlays(self, mode: OverlayMode) -> bool:
        self._plan_view(mode)
        with self.create_view() as fresh_view:
            return _succeeds_in_child(partial(view.enter_view, fresh_view))

    def _plan_view(self, mode: OverlayMode | None) -> None:
        """Plan the view with overlays, or as a copy if `mode` is None."""
        self.overlay_mode = mode
        self._mirrors.clear()
        rootless = bool(mode and mode.rootless)
        planner = layout.LayoutPlanner(
            self.projects, self._shared, get_cache_directory(), overlays=bool(mode), rootless=rootless
        )
        try:
            self._layout = planner.create_layout()
        except layout.CopyLimitError:
            raise UserError(self._describe_size_limit()) from None
        writable = get_cache_directory(), self.scratch_directory, *self._shared, *([] if mode else ALWAYS_WRITABLE)
        self._view = View(
            "",
            str(Path.cwd()),
            projects=list(map(str, self.projects)),
            read_only=list(map(str, self._find_read_only_paths())),
            writable=list(map(str, writable)),
            overlaid=list(map(str, self._layout.overlaid)),
            read_only_root=str(self._read_only_root),
            symlink_targets=self._find_escaping_symlinks(),
            **(asdict(mode) if mode else {}),
        )

    def _find_read_only_paths(self) -> list[Path]:
        """Return the paths that must be read-only by any route.

        With a copy, the view links to the real path of what it does not copy. With overlays it links to a read-only
        mount, which only a symlink can lead out of.
        """
        linked = self._layout.read_only
        candidates = (path for path in linked if path not in projects.SYSTEM_DIRECTORIES)
        searched = [path for path in candidates if not projects.is_environment(path)]
        targets = [target for _, target in projects.find_symlinks(searched, self._shared)]
        paths = [*projects.find_python_directories(), *targets, *([] if self.overlay_mode else linked)]
        return projects.remove_nested_paths(path for path in paths if not projects.is_below(path, self.projects))

    def _find_escaping_symlinks(self) -> dict[str, str]:
        """Return the target of each symlink in an overlay that leads out of the view, the project's own first."""
        overlaid, excluded = self._layout.overlaid, [get_cache_directory(), *self._shared]
        # The hidden entries of a home directory hold tools, with many symlinks that no project uses.
        excluded += [Path(entry) for entry in projects.list_entries(Path.home().resolve()) if entry.name[0] == "."]
        near_first = [parent for project in self.projects for parent in (project, *project.parents)]
        roots = list(dict.fromkeys([*(path for path in near_first if projects.is_below(path, overlaid)), *overlaid]))
        return {
            str(link): str(target)
            for link, target in projects.find_symlinks(roots, [*excluded, *roots])
            if link.readlink().is_absolute() and not projects.is_below(target, (*self.projects, *self._shared))
        }

    def _describe_size_limit(self) -> str:
        limit = layout.PROJECT_COPY_LIMIT
        return (
            f"This system offers no copy-on-write view of {' and '.join(map(str, self.projects))}, so it has to be "
            f"copied to protect it, and it has over {limit.size_bytes / 1e9:g} GB or {limit.file_count:,} files. Name "
            "the large directories that the file only reads, as in --share data, or run it from a smaller directory."
        )

    @contextmanager
    def create_view(self, index: int = 0) -> Iterator[View]:
        """Yield what `worker.view.enter_view` needs. Processes that are alive together each have their own `index`."""
        root, read_only_root = self._get_mirror_root(index), self._read_only_root if self.overlay_mode else None
        self._mirrors.setdefault(
            index, Mirror(root, self._layout, read_only_root, self.denies_writes)
        ).restore_contents()
        fresh_view = replace(self._view, mirror=str(root))
        if self.overlay_mode:
            with tempfile.TemporaryDirectory(dir=self.scratch_directory, ignore_cleanup_errors=True) as layers:
                yield replace(fresh_view, layers=layers)
        elif self.denies_writes:  # outside the cache, since the path of a socket is limited to about 100 bytes
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
                yield replace(fresh_view, temporary_directory=os.path.realpath(temporary_directory))
        else:
            yield fresh_view
