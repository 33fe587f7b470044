"""The cache directory, its scratch space, and atomic writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from asv_jax.system import leases

SCRATCH_PREFIX = "run-"


def get_cache_directory() -> Path:
    return Path(os.environ.get("ASV_JAX_CACHE") or platformdirs.user_cache_dir("asv-jax")).expanduser().resolve()


def get_bytecode_directory() -> Path:
    return get_cache_directory() / "bytecode"


def write_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` so that readers see the old or the new content, even if the writer crashes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary_path.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def invalidate_nfs_cache(directory: Path) -> None:
    """NFS caches a failed lookup for a minute, unless this node itself modifies the parent directory."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        temporary_path = directory / f".{secrets.token_hex(4)}.tmp"
        temporary_path.touch()
        temporary_path.unlink()


def remove_stale_scratch() -> None:
    """Remove the scratch directories of runs that were killed."""
    for directory in filter(Path.is_dir, (get_cache_directory() / "scratch").glob(f"{SCRATCH_PREFIX}*")):
        if not leases.prune_expired_leases(directory):
            _remove_tree(directory)


def _remove_tree(directory: Path) -> None:
    """Remove `directory`, including the subdirectories that overlayfs leaves unreadable even to their owner."""
    for parent, names, _ in os.walk(directory):
        for subdirectory in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not subdirectory.is_symlink():
                    subdirectory.chmod(0o700)
    shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory in the cache: inputs can be gigabytes, and /tmp is often a tmpfs."""
    remove_stale_scratch()
    directory = get_cache_directory() / "scratch" / f"{SCRATCH_PREFIX}{secrets.token_hex(6)}"
    with leases.hold_lease(directory):
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            _remove_tree(directory)
