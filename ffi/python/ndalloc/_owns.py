"""Asking whose memory an object has."""

from __future__ import annotations

import sys

from ndalloc import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def owns(array: Any) -> bool:
    """Tell whether an object's data lies in ndalloc's heap.

    It takes a NumPy array, a PyTorch tensor, an Arrow array or buffer, a view of any of those, or
    anything else that has the buffer protocol.
    """
    if (answer := _native.owns_array(array)) is not None:
        return answer
    if _is(array, "torch", "Tensor"):
        return _owns_tensor(array)
    if _is(array, "pyarrow", "ChunkedArray"):
        return array.num_chunks > 0 and all(map(owns, array.chunks))
    if _is(array, "pyarrow", "Array"):
        buffers = [buffer for buffer in array.buffers() if buffer]
        return bool(buffers) and all(map(owns, buffers))
    if _is(array, "pyarrow", "Buffer"):
        return array.is_cpu and _native.owns_address(array.address)
    return _owns_buffer(array)


def _is(value: object, module: str, kind: str) -> bool:
    """An object cannot be of a library that is not imported, so this imports nothing."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _owns_tensor(tensor: Any) -> bool:
    if not tensor.is_cpu:
        return False
    if tensor.is_sparse:
        tensor = tensor._values()
    elif "sparse" in str(tensor.layout):
        tensor = tensor.values()
    return _native.owns_address(tensor.untyped_storage().data_ptr())


def _owns_buffer(exporter: Any) -> bool:
    import numpy as np

    try:
        view = memoryview(exporter)
    except TypeError:
        raise TypeError(
            "owns() takes a numpy.ndarray, a tensor, an Arrow array or a buffer, "
            f"not {type(exporter).__name__}; numpy.asarray() gives one"
        ) from None
    if not view.nbytes:
        return False
    return owns(np.frombuffer(view, np.uint8) if view.c_contiguous else np.asarray(view))
