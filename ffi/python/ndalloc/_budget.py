"""Charging one request for all that it allocates."""

from __future__ import annotations

from ndalloc import _names, _native, _serving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    _Function = TypeVar("_Function", bound=Callable[..., Any])


class budget(_native.Budget):
    """Measure what is allocated inside a `with` block, and raise `OverBudget` past `limit`.

    `limit` is a number of bytes, text such as "256MiB", or None to only measure. The error gives
    `name`. The budget covers every library that is served, in this thread or asyncio task and in
    whatever copies its context. If ndalloc is not installed, making a budget installs it.

    Blocks that are open at the same time can share one budget. As a decorator, it gives each call
    a new budget.
    """

    __slots__ = ()

    def __init__(self, limit: float | str | None = None, name: str = "") -> None:
        if not _serving.chosen:
            _serving.begin(_names.EVERYTHING)

    def __call__(self, function: _Function) -> _Function:
        import functools
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a budget cannot decorate a generator; put `with` around its loop")
        limit, name = self.limit, self.name or getattr(function, "__qualname__", "")

        def call(*arguments: Any, **keywords: Any) -> Any:
            with budget(limit, name):
                return function(*arguments, **keywords)

        async def call_async(*arguments: Any, **keywords: Any) -> Any:
            with budget(limit, name):
                return await function(*arguments, **keywords)

        wrapper: Any = call_async if inspect.iscoroutinefunction(function) else call
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]
