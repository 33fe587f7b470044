"""Runs callbacks once the user's code has imported JAX, since that code may set environment variables first."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.callbacks: list[Callable[[Any], None]] = []

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "jax":
            return None
        sys.meta_path.remove(self)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # this may have been only a lookup, with the import still to come
        execute = spec.loader.exec_module

        def execute_with_callbacks(module: Any) -> None:
            execute(module)
            while self.callbacks:
                self.callbacks.pop(0)(module)

        spec.loader.exec_module = execute_with_callbacks
        return spec


_FINDER = _Finder()


def call_after_jax_import(callback: Callable[[Any], None]) -> None:
    if "jax" in sys.modules:
        callback(sys.modules["jax"])
        return
    _FINDER.callbacks.append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
