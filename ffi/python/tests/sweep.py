"""Runs operations under many limits, and checks that none of them damages anything."""

import contextlib
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import RUN, output
from support import HAS_GLIBC, MIB, TESTS

# `tests/matrix limits` sets the variable, for a sweep that takes minutes.
IS_THOROUGH = bool(os.environ.get("THOROUGH"))
STEP = 1.5 if IS_THOROUGH else 5
ROOMS = [int(0.2 * MIB * STEP**power) for power in range(30) if 0.2 * STEP**power < 70]


@contextlib.contextmanager
def limit(room):
    ndalloc.set_limit(ndalloc.stats().live_bytes + room)
    try:
        yield
    finally:
        ndalloc.set_limit(None)


def heap(room):
    return ndalloc.scope(ndalloc.Heap(room))


def budget(room):
    return ndalloc.budget(room)


def sweep(operations, fingerprint, is_same, cap, on_thread=False):
    """Each operation gives the right answer or a clear error, and changes no other data."""
    bystanders = [np.full(1000, 7) for _ in range(200)][::2]
    data = fingerprint()
    expected = {name: operation() for name, operation in operations.items()}
    # This keeps each collection short.
    gc.freeze()

    def fails(name, room):
        try:
            with cap(room):
                result = operations[name]()
        except (MemoryError, RuntimeError) as error:
            assert "ndalloc" in str(error), (name, room, error)
            assert isinstance(error, ndalloc.OverBudget) == (cap is budget)
            return True
        finally:
            assert is_same(fingerprint(), data), (name, room)
            assert all((array == 7).all() for array in bystanders), (name, room)
        assert is_same(result, expected[name]), (name, room)
        return False

    def run():
        return [fails(name, room) for name in operations for room in ROOMS]

    failures = ThreadPoolExecutor(1).submit(run).result() if on_thread else run()
    assert any(failures) and not all(failures)


def ways(*caps, quick=None):
    """Unless the sweep is thorough, only the first `quick` ways run."""
    malloc = pytest.param("limit", False, ["--malloc"], marks=[] if HAS_GLIBC else pytest.mark.skip)
    cases = [*((cap, False, []) for cap in caps), ("limit", True, []), malloc]
    return pytest.mark.parametrize(
        ("cap", "on_thread", "options"), cases[: None if IS_THOROUGH else quick], ids=str
    )


def run_sweep(make, cap, on_thread, options):
    """`make` returns the first arguments of `sweep`, in a process of its own."""
    source = f"""if True:
        import sweep
        from {make.__module__} import {make.__name__} as make
        sweep.sweep(*make(), sweep.{cap}, {on_thread})
    """
    output(*RUN, *options, "-c", source, cwd=TESTS)
