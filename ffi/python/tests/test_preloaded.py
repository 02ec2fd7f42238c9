"""The package in a process whose malloc is ndalloc too."""

import sysconfig
from pathlib import Path

import ndalloc
import pytest
from support import run_python

LIBRARY = Path(ndalloc.__file__).with_name("libndalloc_malloc.so")
# Free-threaded CPython keeps its objects in its own heap, whatever it is told.
FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
ALLOCATORS = ["default", "debug"] if FREE_THREADED else ["default", "malloc", "malloc_debug"]


def test_there_is_one_heap():
    run_python(
        """
        import ndalloc, numpy as np, pytest
        before = ndalloc.stats().live_bytes
        # With no install(), NumPy's own handler gets this from malloc.
        array = np.empty(50_000_000, np.uint8)
        assert ndalloc.owns(array)
        assert ndalloc.stats().live_bytes >= before + array.nbytes
        ndalloc.set_limit(ndalloc.stats().live_bytes + 20_000_000)
        with pytest.raises(MemoryError):
            array.copy()
        """,
        LD_PRELOAD=str(LIBRARY),
    )


# These put array objects and NumPy's blocks in the heap, and not always at a block's start.
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_arrays_of_every_origin_can_be_resized_and_freed(allocator):
    run_python(
        """
        import ndalloc, numpy as np
        arrays = []
        for switch in int, ndalloc.install, ndalloc.uninstall, ndalloc.install:
            switch()
            del arrays[::3]
            for array in arrays[::2]:
                array.resize(array.size + 1000, refcheck=False)
            for length in (1, 9, 200, 99_999) * 9:
                arrays += np.zeros(length), ndalloc.zeros(length)
            for number, array in enumerate(arrays):
                array[:] = number
            assert all((array == number).all() for number, array in enumerate(arrays))
        """,
        LD_PRELOAD=str(LIBRARY),
        PYTHONMALLOC=allocator,
    )
