"""`python bytecode.py DIRECTORY CACHE` compiles each module below DIRECTORY to bytecode.

CACHE holds bytecode by the hash of its source. Adjacent releases and commits share most of their files, so each version
of a file is compiled once.
"""

import hashlib
import importlib.util
import os
import py_compile
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

MAX_SERIAL_FILES = 8  # this many files compile in less time than a process pool takes to start


def _get_pyc_path(source: Path) -> str:
    return importlib.util.cache_from_source(str(source))


def _compile(source: Path, cached_path: Path) -> None:
    """Skip a file with a syntax error, which then fails if it is ever imported."""
    with suppress(py_compile.PyCompileError):
        py_compile.compile(str(source), doraise=True, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
        with suppress(OSError):  # the cache is optional, and another run may have added this entry
            os.link(_get_pyc_path(source), cached_path)


def main(directory: Path, cache_root: Path) -> None:
    cache_directory = cache_root / importlib.util.MAGIC_NUMBER.hex()
    with suppress(PermissionError):  # a cache shared with other users
        cache_directory.mkdir(parents=True, exist_ok=True)
    missing = {}
    for source in filter(Path.is_file, directory.rglob("*.py")):
        cached_path = cache_directory / hashlib.sha256(source.read_bytes()).hexdigest()
        (source.parent / "__pycache__").mkdir(exist_ok=True)
        try:
            os.link(cached_path, _get_pyc_path(source))
        except OSError:
            missing[source] = cached_path
    if len(missing) > MAX_SERIAL_FILES:
        with ProcessPoolExecutor() as pool:
            list(pool.map(_compile, missing, missing.values(), chunksize=MAX_SERIAL_FILES))
    else:
        for source, cached_path in missing.items():
            _compile(source, cached_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
