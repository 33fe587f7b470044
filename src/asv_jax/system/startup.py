"""Process initialization shared by both entry points."""

import atexit
import gc
import importlib
import io
import os
import sys

GC_THRESHOLD_OBJECTS = 1_000_000
BLAS_THREADS_VARIABLE = "OPENBLAS_NUM_THREADS"


def _load_numpy() -> None:
    """Import NumPy with one BLAS thread. Our matrices are too small for more, which would only busy-wait."""
    if BLAS_THREADS_VARIABLE not in os.environ:
        os.environ[BLAS_THREADS_VARIABLE] = "1"
        importlib.import_module("numpy")
        del os.environ[BLAS_THREADS_VARIABLE]  # it would change what the workers measure


def prepare_process() -> None:
    # Output holds µ and →, which an ASCII terminal should show as ? and not as a crash.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A history is very many small, long-lived objects, so garbage collection passes over them free nothing.
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
    atexit.register(gc.freeze)
    _load_numpy()
