"""A profile of a program that starts other processes, or is killed."""

import gzip
import html
import multiprocessing
import os
import re
import signal
import subprocess
import time

import ndalloc
import pytest
from commands import NDALLOC, PYTHON, outcome, output, write
from profiles import SEES_OBJECTS, about, only_on_linux, printed_memory, report, with_objects
from support import not_on_windows

WORKERS = """\
    import multiprocessing, os, sys, time
    from concurrent.futures import ProcessPoolExecutor

    def work(mebibytes):
        import numpy as np
        array = np.ones(mebibytes << 20, "u1")
        text = b"x" * (20 << 20)
        # Both hold their memory at the same time.
        os.mkdir(f"ready-{mebibytes}")
        while not (os.path.isdir("ready-50") and os.path.isdir("ready-90")):
            time.sleep(0.01)
        time.sleep(0.1)
        return os.getpid()

    if __name__ == "__main__":
        kind, method = sys.argv[1:]
        if kind == "joblib":
            from joblib import Parallel, delayed
            ids = Parallel(2)(delayed(work)(each) for each in (50, 90))
        elif kind == "futures":
            with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                ids = list(pool.map(work, (50, 90)))
        else:
            # Leaving this block kills the workers.
            with multiprocessing.get_context(method).Pool(2) as pool:
                ids = pool.map(work, (50, 90))
        print(*ids)
    """

POOLS = [("pool", method) for method in multiprocessing.get_all_start_methods()]


@pytest.mark.parametrize(("kind", "method"), [*POOLS, ("futures", "spawn"), ("joblib", "-")])
def test_workers_are_in_the_report_together_and_by_process(kind, method, tmp_path):
    write(tmp_path / "job.py", WORKERS)
    status, ids, printed = outcome(NDALLOC, "profile", "job.py", kind, method, cwd=tmp_path)
    assert status == 0, printed
    memory = {source.split()[0]: amount for source, amount in printed_memory(printed).items()}
    assert memory["array"] == about(140)
    if SEES_OBJECTS:
        assert memory["text"] == about(40)
    for process, mebibytes in zip(ids.split(), (50, 90), strict=True):
        most = re.search(rf"^{process} .* job.py:6 \(([\d.]+) MiB\)$", printed, re.M)
        assert float(most[1]) == about(mebibytes)


@with_objects
def test_children_that_take_turns_are_not_added_up(tmp_path):
    child = write(tmp_path / "child.py", 'text = b"x" * (60 << 20)')
    with ndalloc.profile() as p:
        for _ in range(3):
            output(*PYTHON, child)
            time.sleep(0.05)
    assert printed_memory(str(p))['text = b"x" * (60 << 20)'] == about(60)
    assert len(re.findall(r"^\d+ child.py ", str(p), re.M)) == 3


@with_objects
def test_a_child_reports_to_a_profile_inside_another_and_to_the_outer_one(tmp_path):
    child = write(tmp_path / "child.py", 'text = b"x" * (30 << 20)')
    with ndalloc.profile() as outer, ndalloc.profile() as inner:
        output(*PYTHON, child)
    assert (outer.top(1)[0].process_bytes >> 20, inner.top(1)[0].process_bytes >> 20) == (30, 30)


COPYING = """\
    import multiprocessing, time

    def work(barrier):
        total = sum(len(name) for name in names)
        barrier.wait(), time.sleep(0.3)

    names = [f"{number:060}" for number in range(300_000)]
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(2)
    workers = [fork.Process(target=work, args=[barrier]) for _ in range(2)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
    """


@only_on_linux
@with_objects
def test_what_forked_workers_copy_is_counted(tmp_path):
    memory = printed_memory(report(write(tmp_path / "job.py", COPYING)))
    in_workers = [amount for source, amount in memory.items() if source[:5] in ("total", "barri")]
    # Each worker writes to the reference count of every string.
    assert sum(in_workers) == pytest.approx(2 * 300_000 * 112 / 2**20, rel=0.2)


SHARING = """\
    import mmap, multiprocessing, sys, time
    import ndalloc, numpy as np

    def work(part):
        if sys.argv[1] == "workers":
            shared[part * 40 << 20 :][: 40 << 20] = 1
        barrier.wait(), shared.max(), barrier.wait(), time.sleep(0.3)

    fork = multiprocessing.get_context("fork")
    shared, barrier = np.frombuffer(mmap.mmap(-1, 120 << 20), "u1"), fork.Barrier(4)
    with ndalloc.profile() as p:
        if sys.argv[1] == "parent":
            shared[:] = 1
        workers = [fork.Process(target=work, args=[part]) for part in range(3)]
        [worker.start() for worker in workers]
        barrier.wait(), shared.max(), barrier.wait()
        [worker.join() for worker in workers]
    print(p.peak_bytes >> 20)
    """


@only_on_linux
@pytest.mark.parametrize("writer", ["parent", "workers"])
def test_shared_memory_is_counted_once(writer, tmp_path):
    assert 110 < int(output(*PYTHON, write(tmp_path / "job.py", SHARING), writer)) < 150


@only_on_linux
def test_a_forked_child_has_one_thread_until_it_grows():
    program = """if True:
        import os, time, ndalloc, numpy
        with ndalloc.profile():
            if os.fork() == 0:
                for size in 1000, 32 << 20:
                    kept = numpy.ones(size, "u1"), time.sleep(0.05)
                    os.write(1, b"%d " % len(os.listdir("/proc/self/task")))
                os._exit(0)
            os.wait()
    """
    alone, grown = map(int, output(*PYTHON, "-c", program, NDALLOC_HELPER_THREAD="0").split())
    assert alone == 1 and grown >= 3


OUTLIVES = """\
    import multiprocessing, os, time
    import ndalloc

    def is_profiled():
        from ndalloc._profile import process
        return process._joined is not None

    if __name__ == "__main__":
        before = dict(os.environ)
        with ndalloc.profile():
            pool = multiprocessing.get_context("spawn").Pool(1)
            print(pool.apply(is_profiled))
        while pool.apply(is_profiled):
            time.sleep(0.02)
        print(os.environ == before, [name for name in os.listdir() if "ndalloc" in name])
        pool.terminate()
    """


def test_the_end_of_a_profile_leaves_no_variable_no_file_and_no_worker_at_it(tmp_path):
    script = write(tmp_path / "job.py", OUTLIVES)
    assert output(*PYTHON, script, cwd=tmp_path, TMPDIR=str(tmp_path)) == "True\nTrue []"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_that_python_does_not_hear_of_leaves_the_child_free_of_the_profile():
    program = """if True:
        import ctypes, os, ndalloc, numpy
        with ndalloc.profile() as p:
            for _ in range(50):
                numpy.ones(1 << 18)
                if (child := ctypes.PyDLL(None).fork()) == 0:
                    numpy.ones(1 << 18)
                    os._exit(len(p.top()))
                assert os.waitpid(child, 0)[1] == 0
    """
    output(*PYTHON, "-c", program)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_program_with_threads_can_fork_while_they_allocate():
    program = """if True:
        import os, threading, ndalloc, numpy
        done = threading.Event()
        def work():
            while not done.is_set():
                numpy.ones(1 << 15)
        with ndalloc.profile() as p:
            threading.Thread(target=work).start()
            for _ in range(20):
                if os.fork() == 0:
                    numpy.empty(12_345, "u1")
                    os._exit(0)
                assert os.wait()[1] == 0
            done.set()
        print({each.number: each.allocated_bytes for each in p.top(None)}[11])
    """
    assert output(*PYTHON, "-W", "ignore", "-c", program) == str(20 * 12_345)


# The last call keeps the GIL until the process is killed.
ENDLESS = """\
    import numpy as np
    array = np.ones(64 << 20, "u1")
    sum(range(1 << 60))
    """


def test_a_job_that_is_killed_leaves_whole_files_that_say_they_are_partial(tmp_path):
    script = write(tmp_path / "job.py", ENDLESS)
    page, pprof = tmp_path / "out.html", tmp_path / "out.pb.gz"
    command = [NDALLOC, "profile", "-o", pprof, "-o", page, script]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as job:
        try:
            deadline, text = time.monotonic() + 120, ""
            while not re.search(r'data-value="67\d{6}"', text):
                assert time.monotonic() < deadline and job.poll() is None
                time.sleep(0.01)
                if page.exists():
                    text = page.read_text("utf-8")
                    assert text.rstrip().endswith("</html>")
        finally:
            job.kill()
    text = html.unescape(page.read_text("utf-8"))
    assert "This profile is partial" in text and 'array = np.ones(64 << 20, "u1")' in text
    assert b"This profile is partial" in gzip.decompress(pprof.read_bytes())


@not_on_windows
def test_sigterm_leaves_a_whole_report_and_still_kills_inside_a_long_call(tmp_path):
    script = write(tmp_path / "job.py", ENDLESS.replace("sum(", "print(flush=True), sum("))
    command = [NDALLOC, "profile", "-o", tmp_path / "out-{pid}.html", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as job:
        job.stdout.readline()
        job.terminate()
        printed = job.communicate(timeout=120)[1]
    assert job.returncode == -signal.SIGTERM
    assert printed_memory(printed)['array = np.ones(64 << 20, "u1")'] == about(64)
    assert sorted(os.listdir(tmp_path)) == ["job.py", f"out-{job.pid}.html"]
    assert "partial." not in (tmp_path / f"out-{job.pid}.html").read_text("utf-8")
