"""A directory that mirrors the file system for one process at a time. `layout.py` decides what it holds."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from asv_jax.suites import projects
from asv_jax.suites.layout import Layout


def _read_signature(path: str | Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file does. A directory's entries are checked separately."""
    stat = os.lstat(path)
    if os.path.isdir(path) and not os.path.islink(path):  # noqa: PTH112, PTH114 - called for every file
        return (stat.st_mode,)
    return stat.st_mode, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class Mirror:
    def __init__(self, root: Path, layout: Layout, read_only_root: Path | None, denies_writes: bool) -> None:
        """With overlays, `read_only_root` is where the whole file system is mounted read-only."""
        self.root, self._layout = root, layout
        self._read_only_root, self._denies_writes = read_only_root, denies_writes
        self._signatures: dict[str, tuple[int, ...]] = {}  # of each path, at its creation

    def restore_contents(self) -> None:
        self.root.mkdir(exist_ok=True)
        self._create_missing_paths(unchanged=set(self._remove_changes(str(self.root))))

    def _remove_changes(self, directory: str) -> Iterator[str]:
        """Remove whatever the last process added or changed, and yield the other paths."""
        for entry in list(os.scandir(directory)):
            is_directory = entry.is_dir(follow_symlinks=False)
            if self._signatures.get(entry.path) == _read_signature(entry.path):
                yield entry.path
                if is_directory:
                    yield from self._remove_changes(entry.path)
            elif is_directory:
                # TemporaryDirectory's cleanup can remove read-only directories.
                with tempfile.TemporaryDirectory(dir=self.root.parent) as removal_directory:
                    Path(entry).chmod(0o700)
                    Path(entry).rename(Path(removal_directory, "directory"))
            else:
                Path(entry).unlink()

    def _create_missing_paths(self, unchanged: set[str]) -> None:
        creators: list[tuple[list[Path], Callable[[Path, Path], object]]] = [
            (self._layout.directories + self._layout.overlaid, lambda _, mirrored: mirrored.mkdir(exist_ok=True)),
            (self._layout.shared, lambda real, mirrored: mirrored.symlink_to(real)),
            (self._layout.read_only, partial(self._link_read_only, is_denied=self._denies_writes)),
            (self._layout.external, partial(self._link_read_only, is_denied=False)),
            (self._layout.copied, self._copy_file),
        ]
        for paths, create in creators:
            for real in paths:
                mirrored = f"{self.root}{real}"
                if mirrored not in unchanged:
                    with suppress(FileNotFoundError):  # the user has removed it since
                        create(real, Path(mirrored))
                        self._signatures[mirrored] = _read_signature(mirrored)

    def _link_read_only(self, real: Path, mirrored: Path, is_denied: bool) -> None:
        """`is_denied` says whether the system denies writes to `real` itself."""
        if self._read_only_root:
            mirrored.symlink_to(f"{self._read_only_root}{real}")
        else:
            # A symlink to itself fails every access, where a missing path could be mistaken for one with no data yet.
            mirrored.symlink_to(real if is_denied else mirrored.name)

    def _copy_file(self, real: Path, mirrored: Path) -> None:
        if not real.is_symlink():
            shutil.copy2(real, mirrored)
        elif projects.is_device(target := projects.resolve_symlink(real)):
            mirrored.symlink_to(target)
        else:
            mirrored.symlink_to(f"{self.root}{target}" if real.readlink().is_absolute() else real.readlink())
