"""Arrays made in code that Numba compiled."""

import ctypes
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, RUN, output, write
from profiles import about, held
from support import MIB, address, isolated


def fill(size):
    array = np.empty(size)
    for index in range(size):
        array[index] = index
    return array


def assert_ours(array, expected=True):
    assert ndalloc.owns(array) == expected
    assert type(array.base).__name__ == "_MemInfo"
    assert (array == np.arange(len(array))).all()


@isolated()
def test_numba_imported_after_install():
    ndalloc.install()
    assert "numba" not in sys.modules
    import numba

    compiled = numba.njit(fill)
    for size in 0, 1, 7, 8, 1000, 100_000:
        assert_ours(array := compiled(size))
        assert address(array) % 64 == 0

    del array
    live = ndalloc.stats().live_bytes
    array = compiled(MIB)
    assert ndalloc.stats().live_bytes >= live + 8 * MIB
    del array
    assert ndalloc.stats().live_bytes == live

    ndalloc.set_limit(live + 20 * MIB)
    for size in 10 * MIB, 2**60 - 1:
        with pytest.raises(MemoryError):
            compiled(size)
    assert_ours(compiled(1000))


@isolated()
def test_numba_used_before_install_and_after_uninstall():
    import numba

    early = numba.njit(fill)
    before = early(1000)
    ndalloc.install("numba")
    late = numba.njit(fill)
    during = late(1000)
    assert_ours(early(1000), False)
    ndalloc.uninstall()
    after = late(1000)
    assert_ours(before, False), assert_ours(during), assert_ours(after, False)
    del before, during, after
    assert ndalloc.stats().live_bytes == 0
    ndalloc.install()
    assert_ours(late(1000))


@isolated(NUMBA_NUM_THREADS="4")
def test_parallel_and_nogil_code():
    import numba

    ndalloc.install("numba")
    compiled = numba.njit(nogil=True)(fill)

    @numba.njit(parallel=True)
    def totals(count):
        sums, places = np.empty(count, np.int64), np.empty(count, np.uintp)
        for size in numba.prange(count):
            array = compiled(np.int64(size))
            sums[size], places[size] = len(array) and array[-1], array.ctypes.data
        return sums, places

    sums, places = totals(5000)
    assert (sums[1:] == np.arange(4999)).all()
    for place in places[::100]:
        assert ndalloc.owns(np.frombuffer((ctypes.c_char * 8).from_address(int(place))))

    live = ndalloc.stats().live_bytes
    with ThreadPoolExecutor(4) as pool:
        for array in pool.map(compiled, range(0, 50_000, 50)):
            assert_ours(array)
    del array
    totals(5000)
    assert ndalloc.stats().live_bytes == live


def test_a_cached_function_suits_processes_with_and_without_ndalloc(tmp_path):
    source = """
        import numba, numpy as np, ndalloc

        @numba.njit(cache=True)
        def make():
            return np.empty(1000)

        print(ndalloc.owns(make()), len(make.stats.cache_hits))
    """
    script = write(tmp_path / "script.py", source)
    assert output(*RUN, script) == "True 0"
    assert output(*PYTHON, script) == "False 1"
    assert output(*RUN, script) == "True 1"


def assert_left_alone(reason):
    import numba

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        ndalloc.install(), ndalloc.uninstall(), ndalloc.install()
    (warning,) = seen
    assert reason in str(warning.message) and numba.__version__ in str(warning.message)
    assert ndalloc.owns(np.ones(1000))


@isolated()
def test_another_layout_is_left_alone_with_one_warning():
    import numba
    from numba.core.runtime._nrt_python import c_helpers

    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint)
    stock = signature(c_helpers["MemInfo_alloc_aligned"])

    @signature
    def with_another_field(size, align):
        record = stock(size, align)
        ctypes.c_size_t.from_address(record + 16).value = size
        return record

    c_helpers["MemInfo_alloc_aligned"] = ctypes.cast(with_another_field, ctypes.c_void_p).value
    assert_left_alone("not laid out as expected")
    assert_ours(numba.njit(fill)(1000), False)


@isolated()
def test_another_runtime_is_left_alone_with_one_warning():
    from numba.core.runtime._nrt_python import c_helpers

    del c_helpers["MemInfo_alloc_aligned"]
    assert_left_alone("not the one expected")


@isolated(NUMBA_NRT_STATS="1")
def test_numba_is_left_alone_while_it_counts_allocations():
    assert_left_alone("NUMBA_NRT_STATS")


@isolated()
def test_a_profile_has_the_size_of_an_array_from_its_request():
    import numba

    ndalloc.install()
    compiled = numba.njit(fill)
    compiled(1)
    with ndalloc.profile() as p:
        _array = compiled(5 * MIB)
    assert held(p, "_array =") == about(40, 0)
