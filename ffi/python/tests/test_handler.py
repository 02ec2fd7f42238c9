"""The handler against each way in which NumPy calls it."""

import contextlib
import io
import sys
import tracemalloc
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from support import MIB, SPARE, address, is_aligned, needs_huge_pages, only_with_glibc, run_python

pytestmark = pytest.mark.usefixtures("installed")

SIZES = [*range(260), 1000, 1024, 5000, 32 << 10, 100_001, 3 * MIB + 1]


@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_data_is_aligned(make):
    arrays = [make(size, np.uint8) for size in SIZES for _ in range(4)]
    assert all(ndalloc.owns(array) and is_aligned(array) for array in arrays)


WAYS = {
    "installed": contextlib.nullcontext,
    "profiled": ndalloc.profile,
    "separate": lambda: ndalloc.scope(ndalloc.Heap()),
}


@pytest.mark.parametrize("way", WAYS)
def test_arrays_do_not_touch_under_a_numpy_that_takes_that_for_overlap(way):
    def resized(size, dtype):
        array = np.empty(1, dtype)
        array.resize(size, refcheck=False)
        return array

    for make in np.empty, np.zeros, resized:
        touching = set()
        for size in 16, 128, 4096, 256 << 10, MIB:
            with WAYS[way]():
                arrays = [make(size, np.uint8) for _ in range(20)]
            starts = set(map(address, arrays))
            touching |= starts & {start + size for start in starts}
        # Under a later one, no memory is spent on that.
        assert bool(touching) == (SPARE == 0)


def test_results_do_not_depend_on_addresses():
    values = np.random.default_rng(0).random(512)
    for function in np.exp, np.log, np.tan:
        pairs = [(copy := values.copy(), function(copy)) for _ in range(20)]
        expected = function(np.tile(values, 3)[512:1024])
        assert all(np.array_equal(result, expected) for _, result in pairs)


def test_resize_keeps_contents_and_alignment():
    random = np.random.default_rng(0)
    arrays = [np.zeros(0, np.uint8) for _ in range(8)]
    for step in range(2000):
        array = arrays[step % len(arrays)]
        before = array.tobytes()
        array.resize(random.choice(SIZES), refcheck=False)
        assert array.tobytes() == before[: array.size].ljust(array.size, b"\0")
        assert is_aligned(array)
        array[:] = step % 255 + 1


@pytest.mark.parametrize("size", [1, 100, 5000, MIB, 70 * MIB])
def test_zeros_are_zero_on_used_memory(size):
    for _ in range(3):
        array = np.zeros(size, np.uint8)
        assert not array.any()
        array[:] = 0xFF
        del array


def test_odd_calls_leave_nothing_behind():
    records = np.zeros(200, [("empty", "S0"), ("swapped", ">i4"), ("misaligned", "f8")])
    text = " ".join(map(str, range(20_000)))

    def calls():
        # Freed with another size than was asked for.
        assert np.fromstring("", complex, sep=" ").size == 0
        np.ones(1000).resize(0, refcheck=False)
        # Frees null; asks for 0 bytes; allocates for each comparison.
        assert np.arange(5)[::-1].argsort().tolist() == [4, 3, 2, 1, 0]
        records["empty"][::2].sort()
        records.sort()
        # Grow by realloc, the first of them without the GIL.
        assert np.array_equal(np.fromstring(text, sep=" "), np.arange(20_000))
        assert np.array_equal(np.fromiter(iter(range(20_000)), int), np.arange(20_000))
        assert np.array_equal(np.loadtxt(io.StringIO(text.replace(" ", "\n"))), np.arange(20_000))

    calls()
    before = ndalloc.stats().live_bytes
    calls()
    assert ndalloc.stats().live_bytes == before


@pytest.mark.parametrize("size", [1 << 44, 1 << 50, (1 << 63) - 1])
@pytest.mark.parametrize("make", [np.empty, np.zeros, ndalloc.empty, ndalloc.zeros])
def test_an_array_too_large_for_the_machine_is_a_memory_error(make, size):
    setting = Path("/proc/sys/vm/overcommit_memory")
    if size < 1 << 47 and (sys.platform != "linux" or setting.read_text() == "1\n"):
        pytest.skip("skipped: this kernel grants any request")
    with pytest.raises(MemoryError, match="Unable to allocate"):
        make(size, np.uint8)


@pytest.mark.parametrize("length", [3, 3000, 3_000_000])
def test_a_failed_resize_keeps_the_array(length):
    array = np.arange(length)
    with pytest.raises(MemoryError):
        array.resize(1 << 55, refcheck=False)
    assert np.array_equal(array, np.arange(length))


def test_tracemalloc_counts_an_array_once():
    tracemalloc.start()
    try:
        array = np.empty(10 * MIB, np.uint8)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert array.nbytes <= held < array.nbytes + MIB


@only_with_glibc
@needs_huge_pages
@pytest.mark.parametrize(
    ("code", "switch", "advised"),
    [
        ("ndalloc.install()", "1", True),
        ("ndalloc.install()", "0", False),
        ("ndalloc.scope().__enter__()", "0", False),
        ("np.ones = ndalloc.zeros", "0", False),
        ("ndalloc.install(); multiarray._set_madvise_hugepage(0); ndalloc.install()", "1", False),
        ("ndalloc.set_huge_pages(False); ndalloc.install()", "1", False),
    ],
)
def test_huge_pages_follow_numpys_switch_and_ours(code, switch, advised):
    output = run_python(
        f"""
        import numpy as np, ndalloc
        from support import address, advised_ranges, is_aligned, multiarray
        {code}
        array = np.ones(4 << 20)
        assert ndalloc.owns(array)
        middle = address(array) + array.nbytes // 2
        print(any(middle in addresses for addresses in advised_ranges()))
        """,
        NUMPY_MADVISE_HUGEPAGE=switch,
    )
    assert output == f"{advised}\n"
