"""Figures, memory coming back, limits, and the helper thread as Python sees it."""

import os
import pickle
import re
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import ndalloc
import numpy as np
import pytest
from support import MIB, isolated, not_on_windows, resident, threads

# OpenBLAS starts threads of its own.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


def arrays_of_all_sizes(total):
    """Touched arrays of 1 KiB to 32 MiB, each doubling equally likely."""
    random, arrays = np.random.RandomState(0), []
    while total > 0:
        arrays.append(np.ones(int(2 ** random.uniform(10, 25)), np.uint8))
        total -= arrays[-1].nbytes
    return arrays


def comes_true(condition):
    """Poll for 10 s without calling ndalloc. The promised 2 s are checked in Rust, on a fake clock.

    It counts its sleeps, not the clock, so a machine that stalls does not fail the test.
    """
    for _ in range(200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_stats_follow_an_array(installed):
    ndalloc.reset_peak()
    before = ndalloc.stats()
    array = np.ones(20 * MIB, np.uint8)
    during = ndalloc.stats()
    del array
    after = ndalloc.stats()
    assert 20 * MIB <= during.live_bytes - before.live_bytes < 21 * MIB
    assert during.mapped_bytes >= during.live_bytes > during.metadata_bytes > 0
    assert after.live_bytes == before.live_bytes
    assert after.peak_live_bytes >= 20 * MIB
    ndalloc.reset_peak()
    assert ndalloc.stats().peak_live_bytes < after.peak_live_bytes - 19 * MIB


def test_pinned_bytes_are_what_a_trim_leaves(installed):
    arrays = [np.ones(2000, np.uint8) for _ in range(8000)]
    del arrays[::2]
    ndalloc.trim()
    assert 6 * MIB < ndalloc.pinned_bytes() == ndalloc.stats().cached_bytes
    np.ones(20 * MIB, np.uint8)
    assert ndalloc.stats().cached_bytes - ndalloc.pinned_bytes() >= 20 * MIB


def test_a_negative_timedelta_is_refused_like_any_bad_time():
    with pytest.raises(ValueError, match="expected seconds from 0 up"):
        ndalloc.set_idle_time(timedelta(seconds=-1))


def test_a_worker_can_send_its_stats(installed):
    _kept, _ = np.ones(MIB), np.ones(2 * MIB).size
    sent = ndalloc.stats()
    received = pickle.loads(pickle.dumps(sent))
    assert (repr(received), received.live_bytes) == (repr(sent), sent.live_bytes)


@isolated()
def test_the_repr_shows_what_is_not_ours():
    ndalloc.install()
    ours, others = np.ones(100 * MIB, np.uint8), b"x" * (200 * MIB)
    text = repr(ndalloc.stats())
    assert "100.0 MiB live" in text
    rest = float(re.search(r"at least ([\d.]+) MiB of the process's", text)[1]) * MIB
    assert len(others) < rest < resident() - ours.nbytes + MIB


@isolated(**ONE_THREAD)
def test_a_gibibyte_of_deleted_arrays_comes_back_unasked():
    ndalloc.install()
    arrays_of_all_sizes(1)
    start = resident()
    arrays = arrays_of_all_sizes(1024 * MIB)
    assert resident() > start + 1000 * MIB
    del arrays
    assert comes_true(lambda: resident() <= start + 16 * MIB), resident() - start
    assert comes_true(lambda: threads() == 1)


@isolated()
def test_trim_returns_what_every_thread_has_cached():
    ndalloc.set_idle_time(None)
    ndalloc.install()
    with ThreadPoolExecutor(1) as sleeper:
        sleeper.submit(lambda: len(arrays_of_all_sizes(100 * MIB))).result()
        before, cached = resident(), ndalloc.stats().cached_bytes
        returned = ndalloc.trim()
        assert cached >= 100 * MIB
        assert 100 * MIB <= returned <= cached + MIB
        assert resident() < before - 95 * MIB
        assert ndalloc.stats().cached_bytes < MIB


def fill_to_the_limit(limit):
    ndalloc.install()
    for _ in range(2):
        arrays = []
        with pytest.raises(MemoryError):
            while len(arrays) < 1000:
                arrays.append(np.full(MIB, len(arrays), np.uint8))
        stats = ndalloc.stats()
        assert limit - 4 * MIB < stats.live_bytes + stats.cached_bytes <= limit
        with pytest.raises(MemoryError):
            arrays[0].resize(limit, refcheck=False)
        with pytest.raises(MemoryError):
            ndalloc.zeros(4 * MIB)
        assert [(array.min(), array.max()) for array in arrays] == [
            (index, index) for index in range(len(arrays))
        ]
        del arrays
        # Only by giving up what is cached is there room for this.
        assert np.ones(limit - 8 * MIB, np.uint8).all()


@isolated()
def test_the_program_survives_the_limit():
    ndalloc.set_limit("64MiB")
    fill_to_the_limit(64 * MIB)
    ndalloc.set_limit(None)
    assert np.ones(100 * MIB, np.uint8).all()


@isolated(NDALLOC_LIMIT="64 MiB")
def test_the_limit_can_come_from_the_environment():
    fill_to_the_limit(64 * MIB)


@pytest.mark.parametrize(
    "limit", [10**9, 1e9, np.int64(10**9), "1GB", " 1 gb ", "0.93g", "1000000000"]
)
def test_a_limit_is_read_as_people_write_it(installed, limit):
    ndalloc.set_limit(limit)
    try:
        np.empty(900_000_000, np.uint8)
        with pytest.raises(MemoryError):
            np.empty(1_010_000_000, np.uint8)
    finally:
        ndalloc.set_limit(None)


@pytest.mark.parametrize("limit", [None, "none", "80%", float("inf"), 1 << 70])
def test_a_wide_limit_replaces_a_narrow_one(installed, limit):
    ndalloc.set_limit(0)
    try:
        ndalloc.set_limit(limit)
        assert np.ones(MIB).all()
    finally:
        ndalloc.set_limit(None)


@pytest.mark.parametrize(
    "setter", [ndalloc.set_limit, ndalloc.set_cache_limit, ndalloc.set_idle_time]
)
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (-1, ValueError),
        (float("nan"), ValueError),
        ("lots", ValueError),
        ("", ValueError),
        (True, TypeError),
        ([1], TypeError),
    ],
)
def test_a_senseless_setting_is_named_and_changes_nothing(installed, setter, value, error):
    with pytest.raises(error, match=re.escape(repr(value))):
        setter(value)
    assert np.ones(MIB).all()


@isolated()
def test_an_idle_time_in_quotes_is_seconds_too():
    ndalloc.install()
    ndalloc.set_idle_time("20")
    np.ones(100 * MIB, np.uint8)
    time.sleep(0.3)
    assert ndalloc.stats().cached_bytes >= 100 * MIB


def test_a_fraction_is_not_taken_for_a_limit_of_no_bytes():
    with pytest.raises(ValueError, match="80%"):
        ndalloc.set_limit(0.8)


@pytest.mark.parametrize("setter", [ndalloc.set_helper_thread, ndalloc.set_huge_pages])
def test_a_switch_does_not_take_the_text_0_for_true(setter):
    with pytest.raises(TypeError, match="bool"):
        setter("0")


@isolated()
def test_the_cache_limit_caps_what_is_kept_and_refuses_nothing():
    ndalloc.set_idle_time("never")
    ndalloc.set_cache_limit("16MiB")
    ndalloc.install()
    arrays_of_all_sizes(100 * MIB)
    assert ndalloc.stats().cached_bytes <= 17 * MIB
    ndalloc.set_cache_limit(None)
    arrays_of_all_sizes(100 * MIB)
    assert ndalloc.stats().cached_bytes >= 100 * MIB


@isolated(**ONE_THREAD)
def test_the_idle_time_is_in_seconds_unless_it_says_otherwise():
    ndalloc.install()
    arrays_of_all_sizes(1)
    start = resident()
    for short, long in (0.02, 200), (timedelta(0, 0.02), timedelta(hours=1)), ("20 ms", "200 s"):
        ndalloc.set_idle_time(long)
        np.ones(64 * MIB, np.uint8)
        time.sleep(0.5)
        assert resident() > start + 60 * MIB
        ndalloc.set_idle_time(short)
        assert comes_true(lambda: resident() < start + 16 * MIB)


@isolated(**ONE_THREAD)
def test_the_helper_thread_is_absent_in_a_small_program_and_when_forbidden():
    ndalloc.set_idle_time(3600)
    ndalloc.install()
    for _ in range(1000):
        np.ones(1000)
    assert threads() == 1
    ndalloc.set_helper_thread(False)
    arrays_of_all_sizes(64 * MIB)
    assert threads() == 1
    ndalloc.set_helper_thread(True)
    arrays_of_all_sizes(64 * MIB)
    assert threads() == 2


def in_a_child(work):
    child = os.fork()
    if child == 0:
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@not_on_windows
@pytest.mark.skipif(sys.version_info < (3, 12), reason="the warning is new in 3.12")
@isolated(**ONE_THREAD)
def test_fork_does_not_warn_of_the_helper_thread():
    ndalloc.set_idle_time(3600)
    ndalloc.install()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(50):
            np.empty(64 * MIB, np.uint8)
            assert threads() == 2
            assert in_a_child(lambda: np.ones(1000).all())
        assert not caught, caught[0]

        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
            in_a_child(lambda: True)
        assert "multi-threaded" in str(caught[0].message)


@not_on_windows
@isolated(**ONE_THREAD)
def test_both_sides_of_a_fork_get_their_memory_back():
    ndalloc.set_idle_time(0.1)
    ndalloc.install()
    arrays_of_all_sizes(1)
    start = resident()
    arrays_of_all_sizes(100 * MIB)

    def memory_comes_back():
        np.ones(MIB)
        return comes_true(lambda: resident() < start + 16 * MIB)

    assert in_a_child(memory_comes_back)
    assert memory_comes_back()
