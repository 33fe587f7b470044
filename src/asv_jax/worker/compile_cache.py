"""JAX's persistent compilation cache, used only for the setup of an ordinary benchmark.

Setup is most of the cost of a process. Confirmation rounds run without the cache, so no finding depends on it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _set_cache_directory(directory: str | None) -> None:
    import jax
    from jax._src import compilation_cache

    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_enable_compilation_cache", directory is not None)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX memoises whether the cache is in use


@contextmanager
def use_cache(directory: str | None) -> Iterator[None]:
    if directory is None or "jax" not in sys.modules:
        yield
        return
    with suppress(AttributeError, ImportError):  # a release without these settings just compiles
        _set_cache_directory(directory)
    try:
        yield
    finally:
        with suppress(AttributeError, ImportError):
            _set_cache_directory(None)
