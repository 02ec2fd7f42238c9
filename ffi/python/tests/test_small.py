"""The short cuts for small arrays, beside everything else that a program may do."""

import contextvars
import ctypes
import dis
import gc
import importlib.util
import os
import random
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import RUN, output
from ndalloc._native import short_cuts_taken
from numpy.lib.stride_tricks import as_strided
from support import MIB, TESTS, address, isolated, only_with_glibc, pose_as_numpy, run_python

if np.lib.NumpyVersion(np.__version__) < "2.0.0":
    pytest.skip("NumPy 1 is left alone", allow_module_level=True)

ONES = np.ones(3)


def taken(call=lambda: ONES + ONES):
    call()
    before = short_cuts_taken()
    call()
    return short_cuts_taken() - before


def test_install_and_uninstall_switch_them():
    assert taken() == 0 and "ndalloc.install()" in ndalloc.reach()["small arrays"].advice
    for _ in range(2):
        ndalloc.install()
        assert taken() == 1 and ndalloc.reach()["small arrays"]
        ndalloc.install(small_arrays=False)
        assert taken() == 0 and "switched off" in ndalloc.reach()["small arrays"].reason
        assert ndalloc.owns(ONES + ONES)
        ndalloc.install()
        ndalloc.uninstall()
        assert taken() == 0 and not ndalloc.owns(ONES + ONES)


@pytest.mark.parametrize(("value", "count"), [("0", 0), (" Off ", 0), ("1", 1), ("", 1)])
def test_a_variable_switches_them(value, count):
    source = "import ndalloc, test_small; ndalloc.install(); print(test_small.taken())"
    assert run_python(source, NDALLOC_SMALL_ARRAYS=value) == f"{count}\n"


def test_a_bad_value_of_the_variable_is_named(monkeypatch, capsys, installed):
    monkeypatch.setenv("NDALLOC_SMALL_ARRAYS", "maybe")
    ndalloc.install()
    assert "ignoring NDALLOC_SMALL_ARRAYS='maybe': expected 1 or 0" in capsys.readouterr().err
    assert taken() == 1


@pytest.mark.parametrize("options", [[], pytest.param(["--malloc"], marks=only_with_glibc)])
def test_ndalloc_run_switches_them_on(options):
    source = "import test_small; print(test_small.taken())"
    assert output(*RUN, *options, "-c", source, cwd=TESTS) == "1"


@isolated()
def test_an_untested_numpy_is_left_alone():
    pose_as_numpy("2.99.0")
    ndalloc.install()
    assert taken() == 0 and ndalloc.owns(ONES + ONES)
    assert "untested" in ndalloc.reach()["small arrays"].reason


@isolated()
def test_functions_keep_their_identity_and_their_hashes():
    from numpy import empty

    table = {function: function for function in [empty, np.array, ONES.sum, np.add.reduce, len]}
    for switch in ndalloc.install, ndalloc.uninstall:
        switch()
        assert all(table[key] == key for key in [np.empty, np.array, ONES.sum, np.add.reduce, len])
        assert empty.__hash__() == hash(empty)
        assert taken(lambda: empty(1)) == (switch is ndalloc.install)


def test_a_dead_array_is_reused_and_looks_new(installed):
    first = np.zeros((2, 3))
    place, data = id(first), address(first)
    first.flags.writeable = False
    del first
    second = np.empty((3, 2), np.int64, "F")
    assert (id(second), address(second)) == (place, data)
    assert second.flags.writeable and second.strides == (8, 24) and second.base is None
    second.resize(1000, refcheck=False)
    second[:] = 1
    assert second.sum() == 1000


def test_weak_references_and_bases_die_with_the_array(installed):
    base, died = np.zeros(3), []
    references = [weakref.ref(array, died.append) for array in (base, base[1:])]
    view = base[::2][1:]
    assert view.base is base and len(died) == 1
    del base, view
    assert died == references[::-1]


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy itself frees the data first"
)
@pytest.mark.parametrize("count", [8, 100_000])
def test_a_finalizer_runs_before_the_data_is_freed(installed, count):
    array, seen = np.ones(count), []

    def read(start):
        _other = np.full(count, 2.0)
        seen.append(ctypes.c_double.from_address(start).value)

    weakref.finalize(array, read, address(array))
    del array
    assert seen == [1.0]


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="it would race")
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.sin, [4096]),
        (np.arctan2, [(64, 64), 64]),
        (np.ndarray.sum, [4096]),
        (np.logaddexp.reduce, [4096]),
        (np.matmul, [(64, 64), (64, 64)]),
    ],
)
def test_an_operand_cannot_be_resized_while_another_thread_loops_over_it(
    installed, function, shapes
):
    operands, done = tuple(np.full(shape, 0.5) for shape in shapes), threading.Event()

    def loop():
        while not done.is_set():
            function(*operands)

    function(*operands)
    taken, alone, counts = short_cuts_taken(), sys.getrefcount(operands[0]), set()
    # Then this thread gets the GIL only while the other is inside a loop.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(10)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loop)
        for _ in range(200):
            done.wait(1e-4)
            counts.add(sys.getrefcount(operands[0]))
        done.set()
    sys.setswitchinterval(interval)
    assert short_cuts_taken() > taken and max(counts) > alone


def test_an_array_from_before_install_is_not_reused():
    older = [np.empty(3) for _ in range(10)]
    ndalloc.install()
    try:
        del older
        assert all(ndalloc.owns(array) for array in [np.empty(3) for _ in range(10)])
    finally:
        ndalloc.uninstall()


@isolated()
def test_the_lists_are_small_count_as_cached_and_are_trimmed():
    ndalloc.install("numpy")
    before = ndalloc.stats().live_bytes
    for length in range(1, 1000):
        arrays = [np.empty(length) for _ in range(40)]
    del arrays
    assert ndalloc.stats().live_bytes == before
    objects = sys.getallocatedblocks()
    ndalloc.trim()
    # Each of the last arrays has nearly 8 KiB, and the lists hold at most 256.
    assert 0 < objects - sys.getallocatedblocks() < 50
    assert ndalloc.stats().live_bytes == before


@only_with_glibc
@pytest.mark.parametrize("shape", [(), (3,), (3, 3)])
def test_many_live_arrays_take_no_more_memory_than_on_stock(shape):
    source = f"""
        import ndalloc, numpy as np, support
        {{}}
        before = support.resident()
        arrays = [np.ones({shape}) for _ in range(200_000)]
        print(support.resident() - before)
    """
    stock, ours = (int(run_python(source.format(line))) for line in ("", "ndalloc.install()"))
    # A huge page may be partly used, and the heap has its own records.
    assert ours <= stock + 4 * MIB


@isolated()
def test_nothing_more_leaks_than_in_numpy():
    from small_cases import FAMILIES, Maker, observe

    def counts():
        for family in FAMILIES:
            for seed in range(40):
                observe(family(Maker(seed)), "ignore", lambda call: call())
        gc.collect()
        ndalloc.trim()
        watched = np.dtype(float), np.dtype(bool), np.True_, np.ndarray, np.add, np.empty
        return [ndalloc.stats().live_bytes, *map(sys.getrefcount, watched)]

    def growth(small_arrays):
        ndalloc.install("numpy", small_arrays=small_arrays)
        _, before, after = counts(), counts(), counts()
        return [new - old for old, new in zip(before, after, strict=True)]

    # Some releases of NumPy leak references to a dtype.
    assert all(0 <= ours <= stock for ours, stock in zip(growth(True), growth(False), strict=True))


def test_tracemalloc_sees_every_array(installed):
    [ONES + ONES for _ in range(10)]
    tracemalloc.start()
    try:
        kept = [ONES + ONES for _ in range(10)]
        traces = tracemalloc.take_snapshot().traces
        assert "tracemalloc" in ndalloc.reach()["small arrays"].reason
    finally:
        tracemalloc.stop()
    sizes = [trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain]
    assert sizes == [24] * len(kept)
    assert taken() == 1


@isolated("-X", "tracemalloc")
def test_tracemalloc_may_be_on_from_the_start():
    ndalloc.install()
    assert taken() == 0
    tracemalloc.stop()
    assert taken() == 1


@isolated(NDALLOC_CHECK="1")
def test_checked_mode_sees_every_array():
    ndalloc.install()
    assert taken() == 0 and "checked mode" in ndalloc.reach()["small arrays"].reason


def test_a_profile_sees_every_array(installed):
    with ndalloc.profile():
        assert taken() == 0
    assert taken() == 1


def test_a_scope_gets_no_array_from_the_lists_and_gives_none(installed):
    heap = ndalloc.Heap()
    [ONES + ONES for _ in range(10)]
    with ndalloc.scope(heap):
        inside = [ONES + ONES for _ in range(10)]
        context = contextvars.copy_context()
    assert all(map(heap.owns, inside)) and heap.owns(context.run(np.empty, 3))
    del inside
    assert not any(heap.owns(array) for array in [ONES + ONES for _ in range(20)])


def test_a_loop_that_is_replaced_later_is_used(installed):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = get(("PyCapsule_GetPointer", ctypes.pythonapi))(
        np._core._multiarray_umath._UFUNC_API, None
    )
    signature = ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3
    replace = ctypes.PYFUNCTYPE(*signature)(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[30])
    types, calls = (ctypes.c_int * 2)(*[ONES.dtype.num] * 2), []
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(lambda *_: calls.append(1))
    assert taken(lambda: np.arcsinh(ONES)) == 1
    old = ctypes.c_void_p()
    assert replace(np.arcsinh, loop, types, ctypes.byref(old)) == 0
    try:
        np.arcsinh(ONES)
    finally:
        replace(np.arcsinh, old, types, None)
    assert calls == [1]
    assert np.arcsinh(ONES)[0] == pytest.approx(0.881373587)


def test_overrides_are_still_asked(installed):
    class Duck:
        def __array_function__(self, *_):
            return "function"

        def __array_ufunc__(self, *_, **__):
            return "ufunc"

    ducks = np.array([Duck(), Duck()])
    assert np.concatenate([ONES, Duck()]) == np.concatenate(ducks) == "function"
    assert np.sum(ONES, out=Duck()) == np.dot(ONES, Duck()) == np.mean(Duck()) == "function"
    assert ONES + Duck() == ONES.sum(out=Duck()) == np.add(ONES, 1, out=Duck()) == "ufunc"


def test_a_wrapper_that_is_skipped_would_only_have_listed_its_arguments(installed):
    skipped = 0
    for wrapper in list(np._core.overrides.ARRAY_FUNCTIONS):
        if type(wrapper) is type(np.dot) and wrapper.__name__ != "concatenate":
            fields = ctypes.cast(
                id(wrapper) + object.__basicsize__, ctypes.POINTER(ctypes.c_void_p)
            )
            model = ctypes.cast(id(np.dot) + object.__basicsize__, ctypes.POINTER(ctypes.c_void_p))
            if fields[0] == model[0] and "stack" not in wrapper.__name__:
                function = ctypes.cast(fields[2], ctypes.py_object).value
                names = {one.opname.split("_")[0] for one in dis.get_instructions(function)}
                assert names <= {"RESUME", "LOAD", "BUILD", "RETURN", "NOP"}, wrapper
                skipped += 1
    assert skipped > 150


def with_and_without(call):
    results = []
    for small_arrays in False, True, True:
        ndalloc.install(small_arrays=small_arrays)
        results.append(repr(call()))
    ndalloc.uninstall()
    return results


def written(make_target, write):
    def call():
        whole = np.arange(12.0)
        write(make_target(whole), np.arange(9.0).reshape(3, 3))
        return whole

    return call


def through_own_mask():
    flags = np.array([True, False, False, False])
    flags[1:][flags[:-1]] = True
    return flags


@pytest.mark.parametrize(
    "call",
    [
        lambda: np.concatenate([np.ones(1, code) for code in ("u2", "i2", "f4")]),
        lambda: np.empty((10**12, 0)).fill(0),
        written(lambda a: as_strided(a, (3, 3), (8, 16)), np.copyto),
        written(lambda a: as_strided(a, (3, 3), (8, 16)), lambda to, m: np.add(m, m[0], out=to)),
        written(lambda a: as_strided(a, (3, 3), (8, 8))[::-1], np.copyto),
        through_own_mask,
    ],
)
def test_rare_calls_give_numpys_result(call):
    stock, *ours = with_and_without(call)
    assert ours == [stock] * 2


@pytest.mark.skipif(not hasattr(np, "_set_promotion_state"), reason="only 2.0 and 2.1 have that")
@isolated()
def test_the_old_rules_for_result_types_are_obeyed():
    ndalloc.install()
    assert taken(lambda: np.ones(2, "f4") * np.float64(2))
    np._set_promotion_state("legacy")
    assert (np.ones(2, "f4") * np.float64(2)).dtype == np.float32


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
@pytest.mark.parametrize("then", ["% 7", "@ 7", "& 1.5"])
def test_a_signal_is_not_lost_while_we_ask_numpy(then):
    run_python(f"""
        import signal, ndalloc, numpy as np, pytest
        ndalloc.install()
        signal.signal(signal.SIGALRM, lambda *_: exit(5))
        large = np.ones((300, 300), int)
        with pytest.raises(SystemExit, match="5"):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            try:
                (large @ large)[0, :3] {then}
            except (TypeError, ValueError):
                pass
            while signal.getitimer(signal.ITIMER_REAL)[0] or any(False for _ in range(9)):
                pass
    """)


def test_a_stale_flag_gives_no_warning(installed):
    huge, total = float("1e308"), np.zeros(3)
    calls = [ONES.sum, lambda: ONES * 0, lambda: ONES @ ONES, lambda: np.floor(total + 1.5, total)]
    for call in calls * 2:
        with np.errstate(all="raise"):
            assert huge * 10 == np.inf
            call()
    assert total.tolist() == [2, 2, 2]


def test_a_small_buffer_size_keeps_numpys_order_of_adding():
    matrix = np.random.default_rng(1).normal(size=(40, 50)).astype(np.float32)

    def call():
        with np.errstate():
            np.setbufsize(16)
            sums = matrix.sum(), matrix.sum(axis=1), np.add.reduce(matrix, None, float)
            return [one.tobytes() for one in (*sums, matrix ** matrix[:, :1].round())]

    stock, *ours = with_and_without(call)
    assert ours == [stock] * 2


@pytest.mark.parametrize("operand", [2.0, np.float64(2)])
def test_a_large_temporary_is_reused_as_on_stock(operand):
    large, places = np.ones(100_000), []

    def temporary():
        array = large * 2
        places.append(address(array))
        return array

    def reuses():
        return address(temporary() + operand) == places[-1], address(
            operand * temporary()
        ) == places[-1]

    stock, *ours = with_and_without(reuses)
    assert ours == [stock] * 2


def test_an_iterator_stays_exhausted_and_lets_go(installed):
    array = np.arange(2.0)
    iterator, reference = iter(array), weakref.ref(array)
    del array
    assert list(iterator) == [0, 1] and list(iterator) == [] and reference() is None


def test_subclasses_of_float64_are_not_mixed_up_with_it(installed):
    class Length(np.float64):
        pass

    lengths = [Length(number) for number in range(100)]
    del lengths
    assert [type(ONES[0] * 2) for _ in range(100)] == [np.float64] * 100
    assert np.float64() == 0 and type(Length()) is Length


def test_threads_may_share_arrays_while_others_trim_and_switch(installed):
    shared, stop = [np.zeros(3)] * 16, threading.Event()

    def work(seed):
        choose = random.Random(seed)
        for _ in range(5000):
            size, value = choose.choice([1, 3, 40, 600]), choose.random()
            array = np.zeros(size) + value
            other, shared[seed] = shared[choose.randrange(16)], array[::-1]
            assert (array == value).all() and other.max() == other[0]

    def disturb():
        while not stop.wait(0.001):
            ndalloc.trim()
            ndalloc.install(small_arrays=False)
            ndalloc.install()

    before = short_cuts_taken()
    with ThreadPoolExecutor(5) as pool:
        disturbing = pool.submit(disturb)
        try:
            list(pool.map(work, range(8)))
        finally:
            stop.set()
        disturbing.result()
    assert short_cuts_taken() > before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs forks")
@isolated()
def test_a_forked_child_keeps_them():
    ndalloc.install()
    taken()
    if not os.fork():
        os._exit(taken() != 1)
    assert os.wait()[1] == 0


@pytest.mark.skipif(not importlib.util.find_spec("scipy"), reason="it needs SciPy")
@isolated()
def test_scipys_special_functions_take_them_too():
    ndalloc.install()
    import scipy.special

    assert taken(lambda: scipy.special.expit(ONES)) == 1
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        scipy.special.gammaln(-ONES)
