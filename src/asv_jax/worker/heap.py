"""Randomises the heap layout of each process.

Forks of one server would all put their buffers at the same offsets, which can change a stencil's time by half. Offsets
also decide whether glibc reuses a large buffer or maps it again for each call, which can cost 3x. Either would be
mistaken for a difference between releases.
"""

from __future__ import annotations

import ctypes
import random
import threading

LIBC = ctypes.CDLL(None)
LIBC.malloc.restype = ctypes.c_void_p
IS_GLIBC = hasattr(LIBC, "malloc_trim")
ARENA_COUNT = 32  # glibc creates at most eight per core
BLOCKS_PER_ARENA = 4
UNCACHED_BLOCK_BYTES = 2048  # a smaller block can come from a thread's cache, and so from another thread's arena

_blocks: list[int] = []  # addresses of the blocks allocated in those arenas


def create_thread_arenas() -> None:
    """Create the malloc arenas, separate from the main heap, in which XLA's threads allocate a call's buffers.

    glibc creates an arena for each concurrent thread, and reuses it for later threads. Creating them once, in the
    server, saves 10 ms per sample.
    """
    barrier = threading.Barrier(ARENA_COUNT)

    def acquire_arena() -> None:
        _blocks.extend([LIBC.malloc(UNCACHED_BLOCK_BYTES) for _ in range(BLOCKS_PER_ARENA)])
        barrier.wait()

    threads = [threading.Thread(target=acquire_arena) for _ in range(ARENA_COUNT)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def randomize_layout() -> None:
    """Leak blocks of random sizes in every arena."""
    rng = random.Random()
    LIBC.malloc(rng.randrange(1 << 20, 1 << 22))
    for _ in range(40):
        LIBC.malloc(rng.randrange(16, 1 << rng.randrange(5, 18)))
    for block in _blocks:  # a block stays in its arena, where resizing it leaves a hole or moves the end
        LIBC.realloc(ctypes.c_void_p(block), rng.randrange(16, 1 << rng.randrange(8, 16)))
