"""Switching one context to ndalloc."""

from ndalloc import _native, _serving


class scope(_native.Scope):
    """Use ndalloc for the NumPy arrays made inside a `with` block, or a `Heap` if one is given.

    A heap gets PyTorch's tensors too. The scope reaches this thread or asyncio task, and whatever
    takes a copy of the context inside the block, for as long as that runs: a new task, or
    `asyncio.to_thread`. The arrays stay valid after the block.
    """

    __slots__ = ()

    def __init__(self, heap: _native.Heap | None = None) -> None:
        if heap is not None:
            _serving.reach_tensors()
