"""What ndalloc.profile() counts, and for which line."""

import ctypes
import gc
import inspect
import os
import random
import sys
import sysconfig
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import ndalloc
import numpy as np
import pytest
from profiles import array_lines, line
from support import MIB, isolated, multiarray, only_with_glibc, resident


def block(size):
    return np.empty(size, np.uint8)


def test_a_line_has_its_place_its_arrays_and_their_bytes():
    with ndalloc.profile() as p:
        number = inspect.currentframe().f_lineno + 1
        kept = np.empty(5000), np.zeros(3000, np.float32)
    (found,) = array_lines(p)
    assert (found.file, found.number) == (__file__, number)
    assert found.function == "test_a_line_has_its_place_its_arrays_and_their_bytes"
    assert found.source == "kept = np.empty(5000), np.zeros(3000, np.float32)"
    assert found.arrays == 2
    assert found.allocated_bytes == found.held_bytes == sum(each.nbytes for each in kept)


def test_figures_agree_with_a_model_under_random_use():
    rng = random.Random(1)
    makers = [
        eval(compile("\n" * n + "lambda n: np.empty(n, 'u1')", "m", "eval")) for n in range(8)
    ]
    live, made, allocated, held, at_peak = [], [0] * 8, [0] * 8, [0] * 8, [0] * 8
    with ndalloc.profile() as p:
        for step in range(5000):
            size, action = rng.randrange(1, 5000), rng.random()
            if action < (0.5 if step < 3000 else 0.3) or not live:
                n, old = rng.randrange(8), 0
                live.append((n, makers[n](size)))
                made[n] += 1
            elif action < 0.6:
                index = rng.randrange(len(live))
                n, old = live[index][0], live[index][1].size
                live[index][1].resize(size, refcheck=False)
            else:
                index = rng.randrange(len(live))
                n, old, size = live[index][0], live[index][1].size, 0
                del live[index]
            allocated[n] += max(0, size - old)
            held[n] += size - old
            at_peak = max(at_peak, held.copy(), key=sum)
    lines = sorted(array_lines(p), key=lambda each: each.number)
    figures = [(e.arrays, e.allocated_bytes, e.held_bytes, e.peak_bytes) for e in lines]
    assert figures == list(zip(made, allocated, held, at_peak, strict=True))
    assert at_peak != held


def test_older_arrays_and_failed_requests_are_not_counted(installed):
    old = np.empty(MIB)
    with ndalloc.profile() as p:
        del old
        kept = np.empty(1000)
        with pytest.raises(MemoryError):
            np.empty(1 << 57)
        with pytest.raises(MemoryError):
            kept.resize(1 << 57, refcheck=False)
        assert line(p, "kept = ").held_bytes == 8000
        del kept
    assert [(e.arrays, e.allocated_bytes, e.held_bytes) for e in array_lines(p)] == [(1, 8000, 0)]


def test_temporaries_are_told_from_arrays_that_stay():
    a = np.ones(20_000)
    with ndalloc.profile() as p:
        stays = np.empty(MIB)
        for _ in range(50):
            (a * 2).sum()
            np.multiply(a, a, out=a)
            np.var(a)
        del stays
    assert line(p, "a * 2").temporary_bytes == 50 * a.nbytes
    assert "out=" in line(p, "a * 2").advice and "in place (a += b)" in line(p, "a * 2").advice
    assert "would save allocating up to 7.6 MiB" in line(p, "a * 2").advice
    # The line cannot hand an array to what NumPy does inside.
    assert line(p, "np.var").temporary_bytes >= 50 * a.nbytes and line(p, "np.var").advice == ""
    assert (line(p, "stays =").temporary_bytes, line(p, "stays =").advice) == (0, "")
    assert not any("multiply" in each.source for each in array_lines(p))


@isolated()
def test_advice_says_what_it_would_save_and_is_given_only_if_that_matters():
    a, b, small = np.ones(2 * MIB), np.ones(2 * MIB), np.ones(20_000)
    with ndalloc.profile() as p:
        _result = (a * b) * (a - b)
        for _ in range(22):
            small * small
        np.sort(small)
    with ndalloc.profile() as fixed:
        _fixed = a - b
        _fixed *= a
        _fixed *= b
    (advised,) = (each for each in array_lines(p) if each.advice)
    saved = advised.peak_bytes - line(fixed, "_fixed = ").peak_bytes
    assert advised.source.startswith("_result") and saved >= 16 * MIB
    assert f"would save up to {saved / MIB:.1f} MiB" in advised.advice


def test_in_a_long_run_a_kept_array_is_no_temporary_and_little_work_gets_no_advice():
    a, tiny = np.ones(20_000), np.ones(2)
    with ndalloc.profile() as p:
        for _ in range(50):
            a + a
        for _ in range(2000):
            tiny + tiny
        assert line(p, "a + a").advice and line(p, "tiny + tiny").advice
        kept = np.empty(MIB)
        time.sleep(1.05)
        del kept
    assert line(p, "kept =").temporary_bytes == 0
    assert not any(each.advice for each in array_lines(p))


def test_batching_is_advised_only_where_the_arrays_are_tiny():
    small, large = np.ones(127), np.ones(128)
    with ndalloc.profile() as p:
        for _ in range(2000):
            small + small
            large * 2.0
    assert line(p, "small +").tiny_arrays == 2000
    assert "batch the calls" in line(p, "small +").advice
    assert line(p, "large *").arrays - line(p, "large *").tiny_arrays == 2000
    assert "batch" not in line(p, "large *").advice


@pytest.mark.parametrize(
    ("libraries", "looks_through"),
    [(False, True), (["pandas", "num", "numpy.linalg"], True), (True, False), ("numpy", False)],
)
def test_it_looks_through_libraries_unless_asked_not_to(libraries, looks_through):
    x = np.ones((20, 5000))
    with ndalloc.profile(libraries=libraries) as p:
        np.cov(x)
    top = array_lines(p)[0]
    assert top.allocated_bytes >= x.nbytes
    assert (top.file == __file__, top.function == "cov") == (looks_through, not looks_through)


def test_it_looks_through_the_standard_library():
    import copy

    nested = {"a": [np.ones(1000)]}
    with ndalloc.profile() as p:
        copy.deepcopy(nested)
    assert line(p, "deepcopy(nested)").allocated_bytes == 8000


def test_it_sees_every_thread_those_already_running_too():
    barrier = threading.Barrier(4)

    def work(_):
        barrier.wait()
        return [np.empty(200) for _ in range(5000)][-1]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        with ndalloc.profile() as p:
            kept = list(pool.map(work, range(4)))
            ones = pool.submit(np.ones, 10_000).result()
    found = line(p, "np.empty(200)")
    assert (found.arrays, found.held_bytes) == (20_000, sum(each.nbytes for each in kept))
    # That thread ran none of the user's code.
    assert p.top(1, "held_bytes")[0].function == "ones"
    assert p.top(1, "held_bytes")[0].held_bytes == ones.nbytes


def test_an_array_that_grows_without_the_gil_stays_with_its_line():
    text = "1 " * 30_000

    def parse(_):
        return np.fromstring(text, sep=" ")

    with ndalloc.profile() as p, ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(parse, range(12)))
    (found,) = array_lines(p)
    assert "fromstring" in found.source
    assert (found.arrays, found.held_bytes) == (12, sum(each.nbytes for each in kept))


def handler_without_the_gil():
    """malloc and free of the current handler, as ctypes calls them: with the GIL released."""
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    in_capsule = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    in_capsule = in_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = ctypes.cast(in_capsule(multiarray._ARRAY_API, None), ctypes.POINTER(pointer))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object)(api[305])()
    _, malloc, _, _, free = (pointer * 5).from_address(in_capsule(capsule, b"mem_handler") + 128)
    return (
        ctypes.CFUNCTYPE(pointer, pointer, size)(malloc),
        ctypes.CFUNCTYPE(None, pointer, pointer, size)(free),
    )


def test_calls_without_the_gil_are_counted_and_not_given_to_its_holder():
    with ndalloc.profile() as p, ThreadPoolExecutor(2) as pool:
        malloc, free = handler_without_the_gil()

        def native(_):
            for _ in range(2000):
                free(None, malloc(None, 3000), 3000)

        running = pool.map(native, range(2))
        for _ in range(20_000):
            np.empty(10)
        list(running)
    figures = [(e.file, e.arrays, e.allocated_bytes, e.held_bytes) for e in array_lines(p)]
    assert figures == [("<native code>", 4000, 12_000_000, 0), (__file__, 20_000, 1_600_000, 0)]


def test_it_counts_scopes_and_the_constructors_heap_data():
    with ndalloc.profile() as p:
        with ndalloc.scope():
            np.empty(1000)
        ndalloc.zeros(2000)
        ndalloc.empty(3)
    assert [each.allocated_bytes for each in array_lines(p)] == [16_000, 8000, 24]


@pytest.mark.parametrize("before", [ndalloc.install, ndalloc.uninstall])
@pytest.mark.parametrize("during", [ndalloc.install, ndalloc.uninstall, None])
def test_afterwards_the_allocator_is_the_one_last_asked_for(before, during):
    before()
    with ndalloc.profile() as p:
        if during:
            during()
        inside = np.empty(1000)
    afterwards = ndalloc.owns(np.empty(1000))
    ndalloc.uninstall()
    assert afterwards == ((during or before) is ndalloc.install)
    assert ndalloc.owns(inside)
    del inside
    assert [(each.arrays, each.held_bytes) for each in array_lines(p)] == [(1, 8000)]


def test_an_exception_passes_through_and_ends_the_profile():
    with pytest.raises(KeyError), ndalloc.profile() as p:
        {}[np.empty(1000).size]
    assert array_lines(p)[0].allocated_bytes == 8000
    assert not ndalloc.owns(np.empty(1000))


def test_it_keeps_no_local_variable_alive_and_leaves_the_collector_as_it_was():
    def work():
        local = np.ones(1000)
        return weakref.ref(local)

    with ndalloc.profile():
        assert work()() is None and gc.isenabled()
        gc.disable()
        try:
            assert work()() is None and not gc.isenabled()
        finally:
            gc.enable()


def test_a_profile_inside_another_has_its_part_and_the_outer_one_has_all():
    with ndalloc.profile() as outer:
        growing = block(1000)
        with ndalloc.profile(libraries=True) as inner:
            growing.resize(MIB, refcheck=False)
            np.ones(2000, "u1")
        block(4000)
    assert sum(each.allocated_bytes for each in array_lines(outer)) == pytest.approx(
        MIB + 6000, abs=50
    )
    assert line(outer, "np.ones").allocated_bytes >= 2000
    assert line(inner, "growing.resize").allocated_bytes == MIB
    assert array_lines(inner)[1].function == "ones"
    assert not ndalloc.owns(np.empty(1000))


def test_a_long_function_costs_in_proportion_to_its_length():
    code = compile("x = np.empty(4)\n" * 19_000, "generated.py", "exec")

    def seconds():
        start = time.thread_time()
        exec(code)
        return time.thread_time() - start

    with ndalloc.profile() as p:
        first, second = seconds(), seconds()
    # Decoding the line table anew for each line makes the first run 200 times as slow.
    assert first < 40 * second + 0.1
    assert [each.number for each in array_lines(p)] == list(range(1, 19_001))


def test_misuse_is_explained():
    with pytest.raises(RuntimeError, match="has not started"):
        ndalloc.profile().top()
    with pytest.raises(ValueError, match="named as in an import"):
        ndalloc.profile(libraries="scikit-learn")
    with ndalloc.profile() as p:
        with pytest.raises(RuntimeError, match="only 8 profiles"), ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(ndalloc.profile())
        np.empty(1000)
    assert line(p, "np.empty").arrays == 1
    with pytest.raises(RuntimeError, match="only a running profile"):
        p.mark()
    with pytest.raises(RuntimeError, match="has been used"), p:
        pass
    with pytest.raises(ValueError, match="one of process_bytes, "):
        p.top(by="size")
    with pytest.raises(ValueError, match="negative"):
        p.top(-1)
    with pytest.raises(TypeError, match="sort with by="):
        p.top("held_bytes")


@only_with_glibc
@isolated(OPENBLAS_NUM_THREADS="1")
def test_a_forked_child_can_have_its_own_profile_and_the_parents_goes_on():
    warnings.simplefilter("always")
    with ndalloc.profile() as parent:
        for _ in range(20):
            block(1000)
            if (child := os.fork()) == 0:
                with ndalloc.profile() as own:
                    block(7000)
                os._exit([each.allocated_bytes for each in array_lines(own)] != [7000])
            assert os.waitpid(child, 0)[1] == 0
        block(1000)
        assert len(os.listdir("/proc/self/task")) == 3
    assert len(os.listdir("/proc/self/task")) == 1
    assert [each.allocated_bytes for each in array_lines(parent)] == [21_000 + 20 * 7000]


@isolated()
def test_its_memory_does_not_grow_with_the_run():
    # Free-threaded Python grows by itself as it compiles. The next test covers that case.
    compilations = 1 if sysconfig.get_config_var("Py_GIL_DISABLED") else 5000

    def work():
        for _ in range(100_000):
            np.empty(200)
        for _ in range(compilations):
            exec(compile("np.empty(200)", "again", "exec"))

    with ndalloc.profile() as p:
        # The profile's tables take a few rounds to reach their size.
        for _ in range(3):
            work()
        growths = []
        for _ in range(9):
            before = resident()
            work()
            growths.append(resident() - before)
        # A leak shows in every round. The table of code objects fills and empties by about a MiB.
        assert sorted(growths)[4] < MIB // 6 and sum(growths) < 2 * MIB, growths
    assert [each.arrays for each in array_lines(p)] == [1_200_000, 12 * compilations]


def test_it_does_not_keep_all_the_code_that_it_has_seen():
    def run_once():
        exec(code := compile("np.empty(1)", "again", "exec"))
        return weakref.ref(code)

    with ndalloc.profile():
        references = [run_once() for _ in range(5000)]
        gc.collect()
        assert sum(each() is not None for each in references) <= 4096


def test_lines_past_the_limit_share_a_row():
    code = compile("np.empty(1)", "", "exec")
    with ndalloc.profile() as p:
        for number in range(20_500):
            exec(code.replace(co_filename=f"<{number}>"))
    first, *rest = array_lines(p)
    # The test's own lines are among the 20,000, if a sample happens to fall on them.
    assert 19_990 < len(rest) < 20_000
    assert (first.file, first.arrays) == ("<other lines>", 20_500 - len(rest))
    assert {(each.file, each.arrays) for each in rest} == {(f"<{n}>", 1) for n in range(len(rest))}


@isolated()
def test_importing_ndalloc_loads_nothing_that_only_a_report_needs():
    assert not {"tabulate", "ndalloc._profile.line", "ndalloc._profile.process"} & set(sys.modules)
