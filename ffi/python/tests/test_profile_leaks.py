"""Which line a profile blames for a leak of Python's small objects, where the answer is known."""

import asyncio
import json
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, output
from profiles import with_objects
from support import MIB, isolated

pytestmark = with_objects

ROWS = 80_000
MESSAGE = json.dumps([{"number": number, "tags": [number]} for number in range(3)])


def rounded(*objects):
    """What the allocator gives for these, and a place in a list."""
    return sum(-(-sys.getsizeof(each) // 16) * 16 for each in objects) + 8


def leak_dict(log, number):
    log.append({"number": f"{number:09}", "done": True})  # leak


def leak_text(log, number):
    log.append(f"{number:0150}")  # leak


def leak_tuple(log, number):
    log.append((log, None, None, None, None, None, None))  # leak


def leak_buffer(log, number):
    log.append(bytes(20_000) if number % 100 == 0 else None)  # leak


# The bytes that each call leaks.
LEAKS = {
    leak_dict: rounded({"number": "", "done": True}, f"{0:09}"),
    leak_text: rounded(f"{0:0150}"),
    leak_tuple: rounded((None,) * 7),
    leak_buffer: 208,
}


def serve(leak, log, rows, burst=1):
    """Between bursts, innocent lines make and free the same kinds of object."""
    for _ in range(rows // burst):
        json.loads(MESSAGE), np.empty(10), tuple(range(7))
        for number in range(len(log), len(log) + burst):
            leak(log, number)


def leaked(profile):
    """The bytes that are charged to the leak, and those charged to other lines with no warning."""
    lines = profile.top(None, "leaked_bytes")
    charged = sum(each.leaked_bytes for each in lines if each.source.endswith("# leak"))
    return charged, sum(each.leaked_bytes for each in lines) - charged


def check(profile, expected):
    charged, elsewhere = leaked(profile)
    assert charged == pytest.approx(expected, rel=0.2) and elsewhere < expected / 5, str(profile)
    assert profile.top(1)[0].source.endswith("# leak")


@pytest.mark.parametrize("burst", [1, 20, 5000])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_charged_to_its_line_however_small_each_burst(leak, burst):
    log = []
    with ndalloc.profile() as p:
        serve(leak, log, ROWS, burst)
    check(p, ROWS * LEAKS[leak])


def test_a_leak_on_threads_is_charged_to_its_line():
    logs = [[] for _ in range(4)]
    with ndalloc.profile() as p, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda log: serve(leak_dict, log, ROWS // 4, 10), logs))
    check(p, ROWS * LEAKS[leak_dict])


def test_a_leak_under_asyncio_is_charged_to_its_line():
    async def client():
        for _ in range(ROWS // 200):
            await asyncio.sleep(0)
            serve(leak_dict, log, 10, 10)

    async def main():
        await asyncio.gather(*(client() for _ in range(20)))

    log = []
    with ndalloc.profile() as p:
        asyncio.run(main())
    check(p, ROWS * LEAKS[leak_dict])


def test_a_running_service_can_be_marked_read_and_stopped_from_any_thread():
    def on_a_thread(call):
        thread = threading.Thread(target=call)
        thread.start()
        thread.join()

    log, p = [], ndalloc.profile()
    on_a_thread(p.start)
    _model = np.ones(30 * MIB, "u1")
    cache = [bytes(300) for _ in range(20_000)]
    serve(leak_text, log, ROWS, 100)
    on_a_thread(p.mark)
    for _ in range(2):
        serve(leak_text, log, ROWS // 2, 100)
    del cache
    assert leaked(p)[0] == pytest.approx(ROWS * LEAKS[leak_text], rel=0.2)
    on_a_thread(p.stop)
    log.clear()
    first, second = p.top(2, "live_bytes")
    lines = {each.source[:6]: each for each in (first, second)}
    assert lines["log.ap"].live_bytes == pytest.approx(2 * ROWS * LEAKS[leak_text], rel=0.2)
    assert lines["_model"].live_bytes >= 30 * MIB and lines["_model"].leaked_bytes < MIB
    assert "leaked" in str(p).splitlines()[3] and "since the mark" in str(p)


@isolated(OPENBLAS_NUM_THREADS="1")
def test_objects_that_are_freed_are_no_leak_though_their_pages_stay():
    with ndalloc.profile() as p:
        rows = [bytes(200) for _ in range(200_000)]
        _few = rows[::50]
        del rows
    assert p.top(1)[0].process_bytes == pytest.approx(200_000 * 248, rel=0.2)
    assert sum(each.live_bytes for each in p.top(None)) < 5 * MIB


@isolated("-X", "dev")
def test_emptying_the_free_lists_satisfies_the_debug_allocator_and_tracemalloc():
    log = []
    with ndalloc.profile() as p:
        serve(leak_dict, log, ROWS, 20)
        tracemalloc.start()
        serve(leak_dict, [], 100)
    assert leaked(p)[0] > 0.8 * ROWS * LEAKS[leak_dict]


def test_frames_that_python_is_making_or_raising_through_are_read_safely():
    class Point:
        def __init__(self):
            self.frame = sys._getframe().f_lineno, [0] * 50

    def fail(depth):
        yield from fail(depth - 1) if depth else [1 // depth]

    with ndalloc.profile():
        before = sys.getallocatedblocks()
        for _ in range(20_000):
            try:
                Point(), list(fail(5))
            except ZeroDivisionError:
                continue
        assert sys.getallocatedblocks() - before < 300


@pytest.mark.skipif(sys.version_info < (3, 14), reason="it needs InterpreterPoolExecutor")
def test_subinterpreters_may_run_meanwhile():
    program = """if True:
        from concurrent.futures import InterpreterPoolExecutor
        import ndalloc
        job = "def word(n): return str(n) * 5\\nkept = [word(n) for n in range(300_000)]"
        with ndalloc.profile() as p, InterpreterPoolExecutor(2) as pool:
            jobs = [pool.submit(exec, job, {}) for _ in range(4)]
            log = [{"number": number} for number in range(1000, 101_000)]
            [each.result() for each in jobs]
        print(sum(each.live_bytes for each in p.top(None) if each.number == 7) >> 20)
    """
    assert int(output(*PYTHON, "-c", program)) >= 17
