"""Finds the directories of a user's project, and those of the user's own Python installations."""

import os
import site
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py")  # of a project's root directory, in order of precedence
SYSTEM_DIRECTORIES = tuple(map(Path, ("/proc", "/sys", "/dev", "/run", "/usr")))  # never part of a project at /
MAX_SEARCHED_ENTRIES = 150_000  # in one search for symlinks, which takes under a second on a local disk


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return an empty list for an unreadable `directory`, which the user's script could not list either."""
    with suppress(OSError):
        return list(os.scandir(directory))
    return []


def is_home_or_temporary(directory: Path) -> bool:
    """Return whether `directory` can contain many projects: the home directory, its ancestors, or a sticky one."""
    return Path.home().resolve().is_relative_to(directory) or bool(directory.stat().st_mode & stat.S_ISVTX)


def is_environment(directory: Path) -> bool:
    return os.path.exists(directory / "pyvenv.cfg") or os.path.exists(directory / "conda-meta")  # noqa: PTH110 - never raises


def is_below(path: Path, roots: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, roots))


def remove_nested_paths(paths: Iterable[Path]) -> list[Path]:
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def resolve_symlink(link: Path) -> Path:
    try:
        return Path(os.path.realpath(link))
    except OSError:  # a symlink further along is unreadable, as another user's /proc/1/cwd is, or was just removed
        return link


def find_symlinks(roots: list[Path], excluded: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield each symlink below `roots` with its resolved target, breadth first. Symlinks to devices are left out."""
    queue, entry_count, skipped = deque(roots), 0, {*excluded, *SYSTEM_DIRECTORIES}
    while queue and entry_count < MAX_SEARCHED_ENTRIES:
        for entry in list_entries(queue.popleft()):
            entry_count += 1
            if entry.is_symlink():
                target = resolve_symlink(Path(entry))
                if Path(entry) not in skipped and not is_device(target):
                    yield Path(entry), target
            elif entry.is_dir() and entry.name != ".git":
                directory = Path(entry)
                if directory not in skipped and not is_environment(directory):
                    queue.append(directory)


def is_device(path: Path) -> bool:
    """Return whether `path` is like /dev/null, where a write changes no file."""
    with suppress(OSError):
        return stat.S_ISCHR(path.stat().st_mode)
    return False


def _find_project_root(directory: Path) -> Path:
    ancestors = [path for path in (directory, *directory.parents) if not is_home_or_temporary(path)]
    return next((path for marker in PROJECT_MARKERS for path in ancestors if os.path.lexists(path / marker)), directory)


def find_project_directories(start_paths: list[Path], excluded: list[Path]) -> list[Path]:
    """Return the projects that contain `start_paths`, and their symlink targets, as in `checkpoints -> /scratch/1`."""
    projects = remove_nested_paths(map(_find_project_root, start_paths))
    ignored = (*excluded, *SYSTEM_DIRECTORIES)
    targets = (target for _, target in find_symlinks(projects, excluded) if not is_below(target, ignored))
    linked = (target if target.is_dir() else target.parent for target in filter(os.path.exists, targets))
    return remove_nested_paths([*projects, *(directory for directory in linked if directory != Path("/"))])


def find_enclosing_package(path: Path) -> str:
    """Return the name of the top-level package that holds `path`, or an empty string."""
    name, directory = "", path if path.is_dir() else path.parent
    while directory.name and (directory / "__init__.py").is_file():
        name, directory = directory.name, directory.parent
    return name


def find_python_directories() -> list[Path]:
    """Return where an installer would write, for each Python that is active or on PATH."""
    active = (sys.prefix, sys.base_prefix, site.getuserbase(), *map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    prefixes = {Path(prefix).resolve() for prefix in active if prefix}
    prefixes |= {Path(directory).resolve().parent for directory in os.get_exec_path()}
    libraries = {path.resolve() for prefix in prefixes for path in prefix.glob("lib*/python3*/")}
    return remove_nested_paths(libraries)
