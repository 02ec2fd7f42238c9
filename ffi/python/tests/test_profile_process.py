"""Which lines a profile charges with the process's memory, in programs whose answer is known.

Most run in a new process, which has no free memory that is already resident.
"""

import mmap
import re
import sys
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import NDALLOC, outcome, write
from profiles import about, held, line, only_on_linux, printed_memory, report, with_objects
from support import MIB, ROOT, isolated, only_with_glibc

alone = isolated(OPENBLAS_NUM_THREADS="1")


def foreign(mebibytes):
    """Resident memory of which no allocator tells the profile, like that of Polars."""
    pages = mmap.mmap(-1, mebibytes * MIB)
    # What is touched just before a line ends may go to the next one. Wine is slow to sample.
    pause = 0.5 if sys.platform == "win32" else 0.05
    np.frombuffer(pages, "u1")[::4096].fill(1), time.sleep(pause)
    return pages


def by_caller(profile):
    """The MiB that each caller is said to have, by the number of its line."""
    found = re.findall(r"([\d.]+) MiB from \S+:(\d+)", str(profile))
    callers = Counter()
    for amount, number in found:
        callers[int(number)] += float(amount)
    return callers


def here():
    return sys._getframe(1).f_lineno


EVERY_KIND = """\
    import ctypes, sys, time
    import numpy as np
    MIB = 1 << 20
    libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    libc.malloc.restype = ctypes.c_void_p
    gone = np.ones(60 * MIB, "u1")
    del gone
    array = np.ones(80 * MIB, "u1")
    text = b"x" * (40 * MIB)
    native = ctypes.memset(libc.malloc(50 * MIB), 1, 50 * MIB), time.sleep(0.05)
    small = [bytes(400) for _ in range(70_000)], time.sleep(0.05)
    del array, text
    later = np.ones(60 * MIB, "u1")
    """


@with_objects
@pytest.mark.parametrize("options", [[], pytest.param(["--malloc"], marks=only_with_glibc)])
def test_the_command_explains_every_kind_of_memory(options, tmp_path):
    if options and sys.platform != "linux":
        pytest.skip("only on Linux is malloc replaced")
    printed = report(*options, write(tmp_path / "job.py", EVERY_KIND))
    memory = {source.split()[0]: amount for source, amount in printed_memory(printed).items()}
    assert (memory["array"], memory["text"]) == pytest.approx((80, 40), abs=3)
    assert (memory["native"], memory["small"]) == about(50, 31)
    assert memory.get("gone", 0) + memory.get("later", 0) < 3
    growth, explained = re.search(r"grew by (\S+) MiB.*\nLines held (\S+) MiB", printed).groups()
    assert float(explained) >= 0.9 * float(growth)


@with_objects
@alone
def test_only_memory_whose_requests_are_not_seen_is_an_estimate():
    with ndalloc.profile() as p:
        _array = np.ones(40 * MIB, "u1")
        _text = "x" * (30 * MIB)
        _list = [None] * (4 * MIB)
        _mapped = foreign(50)
    assert held(p, "_array =") == about(40, 0)
    assert held(p, "_text =") == about(30, 0)
    assert held(p, "_list =") == about(32, 0)
    assert held(p, "[::4096]") == about(50, 50)
    assert re.search(r"~\S+ MiB .*\[::4096\]", str(p)) and "~ marks an estimate" in str(p)
    assert [each.source[:6] for each in p.top(None, "peak_bytes") if each.peak_bytes > 9] == [
        "_array"
    ]


@alone
def test_with_no_arguments_the_line_that_holds_the_most_comes_first():
    with ndalloc.profile() as p:
        for _ in range(100):
            np.ones(MIB, "u1")
        _big = foreign(30)
    assert "[::4096]" in p.top(1)[0].source and "[::4096]" in str(p).splitlines()[5]
    assert p.peak_bytes / MIB == about(30)


@only_on_linux
@alone
def test_a_mapped_file_does_not_hide_the_peak():
    with tempfile.TemporaryFile(dir=ROOT / "target") as file, ndalloc.profile() as p:
        file.truncate(80 * MIB)
        np.ones(40 * MIB, "u1")
        mapped = np.memmap(file, "u1", "r")
        assert mapped.max() == 0
        time.sleep(0.05)
    assert (held(p, "np.ones")[0], p.peak_bytes / MIB) == about(40, 40)


@alone
def test_pages_count_once_they_are_written_and_for_the_line_that_made_the_array():
    with ndalloc.profile() as p:
        _mapped = foreign(30)
        sparse = np.zeros(200 * MIB, "u1")
        sparse[: 40 * MIB] = 1
        # Linux lends one page of zeros for all that is only read.
        if sys.platform == "linux":
            assert sparse.max() == 1
    assert line(p, "sparse = ").peak_bytes == 200 * MIB
    assert held(p, "sparse = ") == about(40, 0)
    assert held(p, "[::4096]")[0] == about(30)


@alone
def test_a_peak_that_is_over_at_once_is_not_missed():
    with ndalloc.profile() as p:
        time.sleep(0.02)
        np.ones(64 * MIB, "u1")
        _kept = np.ones(16 * MIB, "u1")
    assert (held(p, "64 * MIB")[0], held(p, "_kept")[0]) == about(64, 0)


@with_objects
@alone
def test_an_object_that_grows_stays_with_its_line():
    piece = bytes(MIB)
    with ndalloc.profile() as p:
        growing = bytearray(MIB)
        for _ in range(47):
            growing += piece
    assert held(p, "growing = ")[0] == about(48)


@alone
def test_two_callers_of_one_function_are_told_apart():
    def load(mebibytes):
        return np.ones(mebibytes * MIB, "u1")

    with ndalloc.profile() as p:
        _first, first = load(20), here()
        _second, second = load(60), here()
        _third, third = foreign(30), here()
        _fourth, fourth = foreign(50), here()
    assert held(p, "return np.ones") == about(80, 0)
    callers = by_caller(p)
    assert (callers[first], callers[second]) == about(20, 60)
    assert (callers[third], callers[fourth]) == about(30, 50)


@alone
def test_foreign_memory_that_is_freed_comes_off_the_line_that_held_that_much():
    def guess():
        with ndalloc.profile() as p:
            early, first = foreign(40), here()
            _kept, second = foreign(25), here()
            early.close()
            _last, third = foreign(60), here()
        callers = by_caller(p)
        return callers[first], callers[second], callers[third]

    # On a busy machine the samples may see only a part of the fall, and the guess is then wrong.
    guesses = [guess() for _ in range(7)]
    assert guesses.count(about(0, 25, 60)) >= 4, guesses


@with_objects
@alone
def test_growth_goes_to_the_thread_that_works_and_not_to_those_that_wait():
    def work():
        return foreign(60)

    done = threading.Event()
    with ndalloc.profile() as p, ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: done.wait())
        _kept = pool.submit(work).result()
        done.set()
    assert held(p, "[::4096]") == about(60, 60)


@alone
def test_memory_from_before_the_profile_is_on_no_line():
    _old = np.ones(50 * MIB, "u1"), b"x" * (50 * MIB)
    with ndalloc.profile() as p:
        _new = np.ones(40 * MIB, "u1")
    assert sum(each.process_bytes for each in p.top(None, "process_bytes")) / MIB == about(40)


@with_objects
@alone
def test_it_starts_and_stops_in_any_order_with_tracemalloc():
    for steps in "T P p t", "T P t p", "P T p t", "P T t p", "P p":
        for step in steps.split():
            if step == "P":
                p = ndalloc.profile().__enter__()
                _text = b"x" * (40 * MIB)
            elif step == "p":
                p.top()
                p.__exit__()
            else:
                (tracemalloc.start if step == "T" else tracemalloc.stop)()
            _churn = [bytes(size) for size in (10, 1000, MIB)]
        assert held(p, "_text =")[0] == about(40), steps
        del _text


HUNGRY = """\
    import numpy as np
    def load(mebibytes):
        return np.ones(mebibytes << 20, "u1")
    small = np.ones(30 << 20, "u1")
    large = load(60)
    more = np.ones(60 << 20, "u1")
    """


def test_a_memory_error_names_the_lines_that_hold_the_most(tmp_path):
    write(tmp_path / "job.py", HUNGRY)
    status, _, errors = outcome(NDALLOC, "profile", "--limit", "130MiB", "job.py", cwd=tmp_path)
    note = errors.partition("the lines that hold the most memory:")[2]
    # What the import holds depends on the system.
    holders = re.findall(r"([\d.]+) MiB  job.py:([2-9])", note)
    assert status == 1 and [number for _, number in holders[:2]] == ["3", "4"]
    assert float(holders[0][0]) == about(60)


def test_a_memory_error_that_leaves_the_block_has_that_note():
    with pytest.raises(MemoryError) as raised, ndalloc.profile():
        _kept = np.empty(70 * MIB, "u1")
        np.empty(1 << 57)
    assert re.search(r"70.0 MiB  \S+  _kept = ", raised.value.__notes__[0])
