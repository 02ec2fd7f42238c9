"""Switching one context to ndalloc."""

from ndalloc import _native


class scope:
    """Use ndalloc for the NumPy arrays made inside a `with` block, or a `Heap` if one is given.

    It sets a context variable, by NumPy's documented interface, so it reaches this thread or
    asyncio task. It also reaches whatever takes a copy of the context inside the block, for as long
    as that runs: a new task, `asyncio.to_thread`, and a new thread where threads inherit the
    context, as on free-threaded Python. The arrays stay valid after the block.
    """

    __slots__ = ("_heap", "_previous")

    def __init__(self, heap: _native.Heap | None = None) -> None:
        if heap is not None and not isinstance(heap, _native.Heap):
            raise TypeError(f"scope() takes an ndalloc.Heap or None, not {type(heap).__name__}")
        self._heap = heap
        self._previous: object = None

    def __enter__(self) -> None:
        if self._previous is not None:
            raise RuntimeError("this scope is in use; call ndalloc.scope() for each `with`")
        self._previous = _native.enter_scope(self._heap)

    def __exit__(self, *exception: object) -> None:
        previous, self._previous = self._previous, None
        _native.leave_scope(previous)
