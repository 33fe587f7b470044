"""A transparent proxy that intercepts the calls of a jitted function."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import MethodType
from typing import Any

# Takes the target callable, its arguments and its keyword arguments, and makes the call.
Interceptor = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_intercept_call", "_intercept_stage", "_target")

    def __init__(self, target: Any, intercept_call: Interceptor, intercept_stage: Interceptor) -> None:
        """`intercept_stage` makes the ahead-of-time compilation calls, as in `f.lower(x).compile()`."""
        self._target, self._intercept_call, self._intercept_stage = target, intercept_call, intercept_stage
        functools.update_wrapper(self, target, updated=())
        self.__wrapped__ = getattr(target, "__wrapped__", target)
        for stage in ("trace", "lower", "compile"):
            if hasattr(target, stage):
                setattr(self, stage, functools.partial(self._call_stage, getattr(target, stage)))

    def _call_stage(self, method: Any, /, *args: Any, **kwargs: Any) -> Proxy:
        return Proxy(self._intercept_stage(method, args, kwargs), self._intercept_call, self._intercept_stage)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._intercept_call(self._target, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __repr__(self) -> str:
        return repr(self._target)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._target.__reduce_ex__(protocol)


def replace_jit(jax: Any, wrap_jitted: Callable[[Any, Any], Any]) -> None:
    """Patch `jit`, `pmap` and `pjit` to return `wrap_jitted(function, jitted_function)`."""
    pjit: Any = importlib.import_module("jax.experimental.pjit")

    def wrap_decorator(target: Any) -> Any:
        @functools.wraps(target)
        def jit(*args: Any, **options: Any) -> Any:
            result = target(*args, **options)
            if args or "fun" in options:
                return wrap_jitted(args[0] if args else options["fun"], result)
            return lambda function: wrap_jitted(function, result(function))  # as in `@jax.jit(static_argnums=0)`

        return jit

    jax.jit, jax.pmap, pjit.pjit = map(wrap_decorator, (jax.jit, jax.pmap, pjit.pjit))
