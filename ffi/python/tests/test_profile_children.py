"""A profile of a program that starts other processes, or is killed."""

import gzip
import html
import multiprocessing
import os
import re
import subprocess
import sys
import time

import ndalloc
import pytest
from commands import NDALLOC, PYTHON, output, write
from profiles import SEES_OBJECTS, about, printed_memory, with_objects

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
    printed = output(NDALLOC, "profile", "job.py", kind, method, cwd=tmp_path)
    memory = {source.split()[0]: amount for source, amount in printed_memory(printed).items()}
    assert memory["array"] == about(140)
    if SEES_OBJECTS:
        assert memory["text"] == about(40)
    for process, mebibytes in zip(printed.split()[:2], (50, 90), strict=True):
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
        print({each.number: each.allocated_bytes for each in p.top()}[11])
    """
    assert output(*PYTHON, "-W", "ignore", "-c", program) == str(20 * 12_345)


# The last call keeps the GIL until the process is killed.
ENDLESS = """\
    import numpy as np
    array = np.ones(64 << 20, "u1")
    sum(range(1 << 60))
    """


@pytest.mark.parametrize("ending", ["kill"] + ["terminate"] * (sys.platform != "win32"))
def test_a_job_that_is_killed_leaves_whole_files_that_say_they_are_partial(ending, tmp_path):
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
            getattr(job, ending)()
    text = html.unescape(page.read_text("utf-8"))
    assert "This profile is partial" in text and 'array = np.ones(64 << 20, "u1")' in text
    assert b"This profile is partial" in gzip.decompress(pprof.read_bytes())
