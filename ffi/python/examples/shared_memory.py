"""Compute NumPy arrays into shared memory, and let other processes read them with no copy."""

import multiprocessing
from multiprocessing.shared_memory import SharedMemory

import ndalloc
import numpy as np

# The name of the shared memory, and an array's offset, shape and dtype.
Place = tuple[str, int, tuple[int, ...], str]


def place_of(array: np.ndarray, memory: SharedMemory) -> Place:
    offset = array.ctypes.data - np.frombuffer(memory.buf, np.uint8).ctypes.data
    return memory.name, offset, array.shape, array.dtype.str


def total(place: Place) -> float:
    name, offset, shape, dtype = place
    memory = SharedMemory(name)
    try:
        return float(np.ndarray(shape, dtype, memory.buf, offset).sum())
    finally:
        memory.close()


def work(memory: SharedMemory) -> list[float]:
    heap = ndalloc.Heap(buffer=memory.buf)
    with ndalloc.scope(heap):
        arrays = [np.arange(100_000.0) * factor for factor in (1, 2, 3)]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return pool.map(total, [place_of(array, memory) for array in arrays])


if __name__ == "__main__":
    memory = SharedMemory(create=True, size=16 << 20)
    try:
        print(work(memory))
    finally:
        memory.unlink()
    # This would raise BufferError if the heap or any of its arrays were left.
    memory.close()
