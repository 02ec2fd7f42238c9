"""Which arrays install(), uninstall() and scope() reach."""

import asyncio
import contextvars
import ctypes
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from support import isolated, multiarray, run_python


def new_array_is_ours():
    return ndalloc.owns(np.ones(100))


@isolated()
def test_install_reaches_running_and_new_threads_and_empty_contexts():
    with ThreadPoolExecutor(1) as running:
        assert not running.submit(new_array_is_ours).result()
        ndalloc.install()
        assert running.submit(new_array_is_ours).result()
    with ThreadPoolExecutor(1) as new:
        assert new.submit(new_array_is_ours).result()
    assert contextvars.Context().run(new_array_is_ours)
    assert multiarray.get_handler_name() == "ndalloc"


# CPython's debug hooks stop the program if a block goes back to the wrong allocator.
@isolated(PYTHONMALLOC="debug")
def test_arrays_outlive_every_switch():
    arrays = []
    for switch in [lambda: None, ndalloc.install, ndalloc.uninstall] * 3:
        switch()
        for array, ours in arrays:
            length = array.size
            array.resize(length + 1000, refcheck=False)
            assert np.array_equal(array[:length], np.arange(length))
            array[:] = np.arange(array.size)
            assert ndalloc.owns(array) == ours
        del arrays[::2]
        arrays += [(np.arange(n), switch is ndalloc.install) for n in (0, 1, 9, 999, 1 << 19)]


@isolated()
def test_repeating_install_or_uninstall_is_harmless():
    ndalloc.uninstall()
    older = np.ones(1000)
    for _ in range(2):
        ndalloc.install()
        assert new_array_is_ours()
    for _ in range(2):
        ndalloc.uninstall()
        assert not new_array_is_ours()
        assert not ndalloc.owns(np.zeros(1000))
    assert multiarray.get_handler_name() == "default_allocator"
    del older


def test_switching_while_threads_trade_arrays():
    shared, stop = queue.SimpleQueue(), threading.Event()

    def trade(seed):
        lengths = np.random.default_rng(seed)
        trades = 0
        while not stop.is_set() or trades < 2000:
            length = int(2 ** lengths.uniform(0, 16))
            shared.put(np.full(length, length))
            array = shared.get()
            assert (array == array.size).all()
            trades += 1

    with ThreadPoolExecutor(4) as pool:
        traders = [pool.submit(trade, seed) for seed in range(4)]
        for _ in range(50):
            for switch in ndalloc.install, ndalloc.trim, ndalloc.uninstall:
                switch()
                stop.wait(0.001)
        stop.set()
        for trader in traders:
            trader.result()


def test_arrays_can_be_made_and_freed_while_the_interpreter_shuts_down():
    output = run_python("""
        import os, numpy as np, ndalloc
        class Late:
            def __del__(self, np=np, ndalloc=ndalloc, write=os.write):
                arrays = np.zeros(999), ndalloc.zeros(3), ndalloc.zeros([3])
                write(1, b"%d" % sum(array.size for array in arrays))
        older = np.ones(999)
        ndalloc.install()
        newer, late = np.ones(999), Late()
    """)
    assert output == "1005"


def default_capsule():
    get_pointer = ctypes.pythonapi.PyCapsule_GetPointer
    get_pointer.argtypes, get_pointer.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
    table = ctypes.cast(get_pointer(multiarray._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
    capsule = ctypes.py_object.from_address(table[306]).value
    return capsule, get_pointer(capsule, b"mem_handler")


@isolated()
def test_a_default_that_another_library_put_over_ours_is_left_alone():
    ndalloc.install()
    capsule, ours = default_capsule()
    theirs = ctypes.create_string_buffer(ctypes.string_at(ours, 168))
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), theirs)
    for switch in ndalloc.install, ndalloc.uninstall:
        with pytest.raises(RuntimeError, match="another library"):
            switch()
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), ctypes.c_void_p(ours))


@isolated()
def test_scope_reaches_only_its_own_thread_and_leaves_the_default_alone():
    _, stock = default_capsule()
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        with ndalloc.scope():
            inside = np.arange(100)
            assert not other.submit(new_array_is_ours).result()
            assert default_capsule()[1] == stock
    assert not new_array_is_ours()
    inside.resize(10_000, refcheck=False)
    assert ndalloc.owns(inside)
    assert inside.sum() == 4950


def test_scopes_nest_and_end_on_an_exception():
    with pytest.raises(KeyError), ndalloc.scope():
        with ndalloc.scope():
            assert new_array_is_ours()
        assert new_array_is_ours()
        raise KeyError
    assert not new_array_is_ours()


def test_a_scope_object_serves_one_block_at_a_time():
    scope = ndalloc.scope()
    for _ in range(2):
        with scope:
            with pytest.raises(RuntimeError, match="in use"), scope:
                pass
            assert new_array_is_ours()
        assert not new_array_is_ours()


def test_scope_follows_its_asyncio_task():
    async def inside():
        with ndalloc.scope():
            await asyncio.sleep(0)
            return new_array_is_ours()

    async def outside():
        return new_array_is_ours()

    async def both():
        return await asyncio.gather(inside(), outside())

    assert asyncio.run(both()) == [True, False]


def test_scope_goes_on_in_what_copies_the_context_inside_it():
    async def later():
        return new_array_is_ours()

    async def start():
        with ndalloc.scope():
            in_thread = await asyncio.to_thread(new_array_is_ours)
            task = asyncio.create_task(later())
        return in_thread, await task, new_array_is_ours()

    assert asyncio.run(start()) == (True, True, False)
    with ndalloc.scope(), ThreadPoolExecutor(1) as new:
        inherits = getattr(sys.flags, "thread_inherit_context", False)
        assert new.submit(new_array_is_ours).result() == inherits


def test_scope_and_install_are_independent(installed):
    with ndalloc.scope():
        ndalloc.uninstall()
        assert new_array_is_ours()
        ndalloc.install()
    assert new_array_is_ours()


def test_owns_goes_by_where_the_data_is():
    older = np.ones(1000)
    with ndalloc.scope():
        newer = np.ones((1000, 1000))
        assert not ndalloc.owns(older[5:])
        assert not ndalloc.owns(np.frombuffer(b"12345678"))
    assert ndalloc.owns(newer[::-1, 500:].T)
    assert ndalloc.owns(newer.view(np.recarray))


def test_owns_takes_anything_with_the_buffer_protocol():
    ours = ndalloc.zeros((100, 100))
    views = memoryview(ours), memoryview(ours.T), memoryview(ours[::-2])
    assert all(map(ndalloc.owns, [*views, (ctypes.c_char * 8).from_buffer(ours, 80)]))
    assert not any(map(ndalloc.owns, [b"", b"bytes", bytearray(9999), np.float64(1)]))


def test_owns_refuses_what_has_no_data():
    class Impostor:
        __class__ = np.ndarray

    for value in [1.0], "text", None, Impostor():
        with pytest.raises(TypeError, match=r"takes a numpy\.ndarray"):
            ndalloc.owns(value)
