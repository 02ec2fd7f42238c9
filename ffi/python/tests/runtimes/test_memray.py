"""memray blames the lines that it would without ndalloc."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, output, write
from profiles import printed_memory, report, with_objects
from support import MIB, isolated, resident


def held_by_function(capture):
    import memray

    held, reader = Counter(), memray.FileReader(capture)
    for record in reader.get_leaked_allocation_records():
        held.update({function: record.size for function, _, _ in record.stack_trace()})
    held["peak"] = reader.metadata.peak_memory
    return held


def tracked(*steps):
    """Return the peak and the bytes that each function holds afterwards, and the steps' results."""
    import memray

    with tempfile.TemporaryDirectory() as folder:
        with memray.Tracker(Path(folder, "capture")):
            results = [step() for step in steps]
        return held_by_function(Path(folder, "capture")), results


def about(size):
    return pytest.approx(size, rel=0.01, abs=2000)


def dropped():
    np.ones(100 * MIB, "u1")


def large():
    return np.ones(90 * MIB, "u1")


def small():
    return [np.ones(1000) for _ in range(3)]


@isolated()
def test_each_line_holds_its_own_arrays_although_the_cache_is_warm():
    ndalloc.install()
    for _ in range(100):
        small()
    dropped()
    held, arrays = tracked(dropped, large, small)
    assert (held["dropped"], held["large"], held["small"]) == about((0, 90 * MIB, 24_000))
    assert held["peak"] == about(100 * MIB) and ndalloc.owns(arrays[1][MIB:])


@isolated()
def test_arrays_outlive_the_start_and_the_end_of_tracking():
    ndalloc.install("numpy")
    before = [np.arange(size) for size in (1, 3, 500, 100_000)]
    live = ndalloc.stats().live_bytes

    def grow(arrays):
        for array in arrays:
            array.resize(len(array) + 1, refcheck=False)

    during = tracked(lambda: [np.arange(len(old)) for old in before], lambda: grow(before))[1][0]
    assert ndalloc.stats().live_bytes > live + 700_000
    grow(during)
    assert all(map(np.array_equal, before, during)) and all(map(ndalloc.owns, before + during))
    before.clear()
    during.clear()
    assert ndalloc.stats().live_bytes < 1000
    dropped()
    assert ndalloc.stats().cached_bytes >= 100 * MIB


@isolated()
def test_an_array_that_grows_by_small_steps_seldom_moves():
    def grow():
        array, places = np.ones(MIB, "u1"), []
        for size in range(MIB, 2 * MIB, 4096):
            array.resize(size, refcheck=False)
            places.append(array.ctypes.data)
        assert array.sum() == MIB
        return np.count_nonzero(np.diff(places))

    ndalloc.install()
    assert 0 < tracked(grow)[1][0] <= 4


@isolated()
def test_the_limit_holds_and_zeros_stay_untouched_in_a_scope():
    def work():
        with ndalloc.scope():
            start, zeros = resident(), np.zeros(950 * MIB, "u1")
            assert resident() < start + 10 * MIB and not zeros[:: MIB // 2].any()
            with pytest.raises(MemoryError):
                large()

    ndalloc.set_limit(1000 * MIB)
    assert tracked(work)[0]["peak"] == about(950 * MIB)


@isolated()
def test_numba_and_arrow_are_seen_too():
    import numba
    import pyarrow

    ndalloc.install()
    compiled = numba.njit(lambda size: np.ones(size, np.uint8))
    compiled(1)

    def in_numba():
        return compiled(20 * MIB)

    def in_arrow():
        return pyarrow.allocate_buffer(30 * MIB)

    held, kept = tracked(in_numba, in_arrow)
    assert (held["in_numba"], held["in_arrow"]) == about((20 * MIB, 30 * MIB))
    assert all(map(ndalloc.owns, kept))


@pytest.mark.parametrize("launcher", [[], ["-m", "ndalloc", "run", "--malloc"]])
def test_memray_run_is_right_too(launcher, tmp_path):
    source = (
        "import ctypes, ndalloc, test_memray as lines; ndalloc.install(); lines.dropped();"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(lines.large()))"
    )
    here = Path(__file__).parent
    source = f"import sys; sys.path += {[str(here), str(here.parent)]}; {source}"
    memray = ["-m", "memray", "run", "--quiet", "--output", tmp_path / "capture", "-c", source]
    subprocess.run([sys.executable, *launcher, *memray], check=True)
    held = held_by_function(tmp_path / "capture")
    assert (held["dropped"], held["large"]) == about((0, 90 * MIB))


@isolated()
def test_a_separate_heap_is_seen_if_it_is_made_after_memray_is_imported():
    def in_heap(heap):
        with ndalloc.scope(heap):
            return [large(), *small()]

    early = ndalloc.Heap("100MiB")
    _, (unseen,) = tracked(lambda: in_heap(early))
    late = ndalloc.Heap("100MiB")
    held, (seen,) = tracked(lambda: in_heap(late))
    assert held["large"] == about(90 * MIB)
    for heap, arrays in (early, unseen), (late, seen):
        assert all(map(heap.owns, arrays))
        with pytest.raises(MemoryError):
            in_heap(heap)
        arrays.clear()
        assert heap.stats().live_bytes == 0


LEAKING = """\
    import json, sys
    log = []
    for number in range(1000, 301_000):
        json.loads('{"numbers": [1000, 2000], "name": "innocent"}')
        log.append(f"{number:0150}")
    print(len(log) * -(-sys.getsizeof(log[0]) // 16) * 16 + sys.getsizeof(log))  # In whole blocks.
    """


@with_objects
def test_our_profile_and_memray_find_the_same_leak_of_a_known_size(tmp_path):
    import memray

    script, capture = write(tmp_path / "job.py", LEAKING), tmp_path / "capture"
    options = "--quiet", "--aggregate", "--trace-python-allocators", "-o", capture
    leaked = int(output(*PYTHON, "-m", "memray", "run", *options, script))
    records = memray.FileReader(capture).get_high_watermark_allocation_records()
    theirs = sum(r.size for r in records if r.stack_trace()[:1] == [("<module>", str(script), 5)])
    ours = printed_memory(report(script))['log.append(f"{number:0150}")'] * 2**20
    assert (ours, theirs) == pytest.approx((leaked, leaked), rel=0.2)
