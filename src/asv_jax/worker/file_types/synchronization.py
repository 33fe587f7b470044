"""Blocks on the computations that a user's code has dispatched, since JAX runs them asynchronously."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from asv_jax.worker import backend


def wait_for_arrays(leaves: Iterable[Any]) -> None:
    for leaf in leaves:
        if hasattr(leaf, "is_deleted") and not leaf.is_deleted():
            leaf.block_until_ready()


def wait_for_live_arrays() -> None:
    if backend.is_started():
        wait_for_arrays(sys.modules["jax"].live_arrays())


def make_blocking(work: Callable[[], Any]) -> Callable[[], Any]:
    import jax

    def call() -> Any:
        output = work()
        if isinstance(output, jax.Array):
            return output.block_until_ready()
        if inspect.isgenerator(output):
            output = list(output)
        leaves = jax.tree_util.tree_leaves(output)
        if leaves and all(isinstance(leaf, jax.Array) for leaf in leaves):
            wait_for_arrays(leaves)
        else:  # the results may be stored where `tree_leaves` cannot find them
            wait_for_live_arrays()
        return output

    return call
