"""What a program sees at a limit: one clear error, in the right place, and its data intact."""

import gc
import itertools
import json
import multiprocessing
import os
import pickle
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import RUN, output
from support import MIB, has_arenas, isolated, not_on_windows, only_with_glibc, resident
from sweep import heap, limit, run_sweep, ways


def numpy_operations():
    data = np.random.default_rng(1).integers(0, 1000, 300_000)
    records = np.zeros(5000, [("pad", "u1"), ("key", ">i8")])
    records["key"] = data[:5000]
    operations = {
        "arithmetic": lambda: data * 2.5 + data,
        "unique": lambda: np.unique(data, return_inverse=True)[1],
        "records": lambda: np.sort(records, order="key"),
        "stable": lambda: data.argsort(kind="stable"),
        "fft": lambda: np.fft.rfft(data),
        "objects": lambda: data.astype(object) + 1000,
        "text": lambda: np.char.upper(data[:30_000].astype(str)),
    }
    return operations, data.copy, np.array_equal


@ways("limit", "heap")
def test_numpy_damages_nothing(cap, on_thread, options):
    run_sweep(numpy_operations, cap, on_thread, options)


@isolated()
def test_the_figures_as_a_dictionary_have_the_limit_and_the_refusals():
    ndalloc.install()
    assert ndalloc.stats().as_dict()["limit_bytes"] is None
    ndalloc.set_limit(50 * MIB)
    with pytest.raises(MemoryError):
        np.empty(60 * MIB)
    stats = ndalloc.stats()
    figures = json.loads(json.dumps(stats.as_dict()))
    assert figures == {name: getattr(stats, name) for name in figures}
    assert (figures["limit_bytes"], figures["refusals"]) == (50 * MIB, 1)
    assert figures["resident_bytes"] == pytest.approx(resident(), abs=5 * MIB)
    assert ndalloc.Heap(MIB).stats().limit_bytes == MIB


@isolated()
def test_the_error_names_the_cap_and_can_be_pickled():
    ndalloc.install()
    ndalloc.set_limit("50MiB")
    with pytest.raises(MemoryError, match=r"60.0 MiB within ndalloc's limit of 50.0 MiB") as caught:
        np.empty(60 * MIB - 1, np.uint8)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with heap(MIB), pytest.raises(MemoryError, match=r"ndalloc.Heap's limit of 1.0 MiB"):
        np.zeros(MIB)
    ndalloc.set_limit(None)
    with pytest.raises(MemoryError, match="Unable to allocate"):
        np.empty(1 << 59, np.uint8)


class Cycle:
    def __init__(self, data):
        self.data, self.itself = data, self


def on_each_thread(job):
    job()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(job).result()


@isolated()
def test_garbage_is_collected_before_any_error():
    ndalloc.install()
    gc.set_threshold(10**9)
    for cap, make in (limit, np.ones), (heap, np.ones), (limit, lambda count: b"12345678" * count):

        def job(cap=cap, make=make):
            with cap(50 * MIB):
                for _ in range(12):
                    Cycle(make(2 * MIB))

        on_each_thread(job)


@has_arenas
@isolated()
def test_objects_of_every_size_meet_the_limit_once():
    ndalloc.install()
    for make in lambda n: {"a": n, "b": str(n)}, lambda n: bytes(600), lambda n: [n] * MIB:

        def job(make=make):
            rows = []
            with limit(30 * MIB):
                start = ndalloc.stats().live_bytes
                with pytest.raises(MemoryError, match="ndalloc's limit"):
                    for number in range(10**6):
                        rows.append(make(number))
                assert 20 * MIB < ndalloc.stats().live_bytes - start < 45 * MIB
                # There is room to handle the error, and no second one comes.
                assert len([str(number) for number in range(10_000)]) == 10_000
                time.sleep(0.05)

        on_each_thread(job)
    with limit(30 * MIB), pytest.raises(MemoryError):
        b"x" * (1 << 36)


@isolated()
def test_a_resize_from_python_is_refused_and_changes_nothing():
    ndalloc.install()
    for cap in limit, heap:
        with cap(20 * MIB):
            array = np.ones(1000)
            with pytest.raises(MemoryError):
                array.resize(10 * MIB, refcheck=False)
            with pytest.raises(MemoryError):
                np.fromiter(itertools.repeat(1.5), float)
        assert array.tolist() == [1] * 1000


@isolated()
def test_a_resize_from_compiled_code_is_granted_and_then_raises():
    ndalloc.install()
    for cap in limit, heap, lambda room: ndalloc.scope(ndalloc.Heap(buffer=bytearray(room))):

        def job(cap=cap):
            with cap(2 * MIB):
                array = np.ones(1000)
                grow = getattr(array, "re" + "size".lower())
                with pytest.raises(MemoryError, match=r"ndalloc.* was passed"):
                    grow(2 * MIB, refcheck=False)
                    # Python 3.15 does not look for the error after a call with keywords.
                    time.sleep(0)
            assert array.size == 2 * MIB and array.sum() == 1000

        on_each_thread(job)


@only_with_glibc
def test_malloc_is_never_refused_and_then_raises():
    source = """if True:
        import ctypes
        libc, blocks = ctypes.CDLL(None), []
        libc.malloc.restype = ctypes.c_void_p
        try:
            blocks.extend(map(libc.malloc, [10 << 20] * 10))
        except MemoryError as error:
            print(len(blocks), all(blocks), error)
    """
    printed = output(*RUN, "--malloc", "--limit", "50MiB", "-c", source)
    assert printed.startswith("10 True ndalloc's limit of 50.0 MiB was passed by 5")


@has_arenas
@not_on_windows
@isolated("-W", "ignore")
def test_a_child_that_a_thread_forks_gets_its_error():
    def job():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        try:
            with limit(20 * MIB):
                [str(number) for number in range(10**7)]
        except MemoryError:
            os._exit(0)
        os._exit(1)

    ndalloc.install()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(job).result() == 0


@has_arenas
@isolated()
def test_large_objects_outlive_tracers_and_profiles():
    import tracemalloc

    ndalloc.install()
    older = bytearray(MIB)
    tracemalloc.start()
    ndalloc.set_limit("1GiB")
    traced = bytearray(MIB)
    tracemalloc.stop()
    with ndalloc.profile():
        ndalloc.set_limit("1GiB")
        ours = bytearray(MIB)
    tracemalloc.start()
    for data in older, traced, ours:
        data += bytes(MIB)
    tracemalloc.stop()
    assert [ndalloc.owns(data) for data in (older, traced, ours)] == [False, False, True]


@not_on_windows
@isolated("-W", "ignore")
def test_pressure_is_announced_in_time_to_evict_also_in_a_forked_child():
    ndalloc.install("numpy")
    ndalloc.set_limit(100 * MIB)
    cache, heard = [], queue.SimpleQueue()
    stop = ndalloc.on_pressure(lambda pressure: (cache.clear(), heard.put(pressure)))

    def fill():
        cache.append(np.ones(70 * MIB, np.uint8))
        time.sleep(0.05)
        assert heard.empty()
        cache.append(np.empty(15 * MIB, np.uint8))
        announced = heard.get(timeout=60)
        # With no GIL, it is the thread that made the arrays that frees them, when it next runs.
        time.sleep(0.01)
        return 0.85 <= announced < 0.9 and ndalloc.pressure() < 0.8

    assert fill() and fill()
    if not (child := os.fork()):
        os._exit(not fill())
    assert os.waitpid(child, 0)[1] == 0
    stop()
    cache.append(np.empty(90 * MIB, np.uint8))
    time.sleep(0.1)
    assert heard.empty()


@not_on_windows
@isolated("-W", "ignore")
def test_the_limit_spares_the_thread_that_collects_a_pool_s_results():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        ndalloc.install()
        ndalloc.set_limit(40 * MIB)
        results = pool.map_async(bytes, [4 * MIB] * 15, 1)
        results.wait(60)
        ndalloc.set_limit(None)
        assert results.ready()


@only_with_glibc
def test_malloc_passes_the_limit_in_a_program_with_many_thread_keys():
    source = """if True:
        import ctypes, ndalloc
        libc = ctypes.CDLL(None)
        for _ in range(40):
            assert libc.pthread_key_create(ctypes.byref(ctypes.c_uint()), None) == 0
        ndalloc.set_limit(ndalloc.stats().live_bytes + (8 << 20))
        try:
            for _ in range(100_000):
                libc.malloc(512)
        except MemoryError:
            ndalloc.set_limit(None)
            print("stopped")
    """
    assert output(*RUN, "--malloc", "-c", source) == "stopped"
