"""`ndalloc profile`, and the manual's page on profiling."""

import gzip
import html
import os
import re
import sys
import sysconfig

import pytest
from commands import NDALLOC, PYTHON, outcome, output, write
from profiles import SEES_OBJECTS, report
from support import ROOT, not_on_windows, only_with_glibc

PROFILE = [NDALLOC, "profile"]

SCRIPT = """\
    import os, sys, threading, time
    print(sys.argv[1:], "numpy" in sys.modules)
    import numpy as np
    kept = np.empty(1 << 17)
    def late():
        time.sleep(0.05)
        np.empty(1 << 18)
    threading.Thread(target=late).start()
    os.chdir("/")
    """


def places(printed):
    """Of the lines that made arrays, where that is the third column."""
    figure = r"(?:-|~?[\d.]+ \w*B)"
    return re.findall(rf"^(\S+:\d+) +{figure} +{figure} +[\d,]+  ", printed, re.MULTILINE)


def test_it_prints_after_the_program_and_its_threads_and_saves_where_it_was_started(tmp_path):
    write(tmp_path / "work.py", SCRIPT)
    saved = "--sort", "allocated", "-o", "out.html", "-o", "out.pb.gz"
    status, own, printed = outcome(*PROFILE, *saved, "work.py", "--top", "x", cwd=tmp_path)
    assert (status, own) == (0, "['--top', 'x'] False\n")
    assert "They made 2 arrays of 3.0 MiB." in printed
    assert [os.path.basename(place) for place in places(printed)] == ["work.py:7", "work.py:4"]
    page = html.unescape((tmp_path / "out.html").read_text("utf-8"))
    assert "kept = np.empty(1 << 17)" in page and "partial." not in page
    assert b"work.py" in gzip.decompress((tmp_path / "out.pb.gz").read_bytes())


def test_top_and_sort_choose_the_lines(tmp_path):
    script = write(tmp_path / "work.py", SCRIPT)
    (place,) = places(report("--top", "1", "--sort", "Allocated", script))
    assert place.endswith("work.py:7")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise KeyError", 1),
        ("sys.exit(7)", 7),
        ("raise KeyboardInterrupt", 0xC000013A if os.name == "nt" else -2),
        ("sys.stdout.close(); sys.stderr.close()", 0),
        ("import os; os._exit(3)", 3),
        # As a server ends, after it has handled the signal and shut down.
        pytest.param(
            "from signal import *; signal(SIGTERM, signal(SIGTERM, print)); raise_signal(SIGTERM);"
            "print('still running')",
            -15,
            marks=not_on_windows,
        ),
    ],
)
def test_it_reports_however_the_program_ends_and_keeps_the_status(ending, status):
    result = outcome(*PROFILE, "-c", f"import sys, numpy; numpy.empty(1000); {ending}")
    assert (*result[:2], places(result[2])) == (status, "", ["<string>:1"])


@not_on_windows
@pytest.mark.parametrize("call", ["execvp(sys.executable, job)", "execve(sys.executable, job, {})"])
def test_it_goes_on_in_the_python_that_the_program_replaces_itself_with(call, tmp_path):
    write(tmp_path / "job.py", "import numpy\nnumpy.empty(2000)")
    launcher = f"""if True:
        import contextlib, numpy, os, sys
        with contextlib.suppress(OSError):
            os.execvp("no such program", ["it"])
        numpy.empty(1000)
        job = [sys.executable, "job.py"]
        os.{call}
    """
    printed = report("-o", "out.html", "-c", launcher, cwd=tmp_path, TMPDIR=str(tmp_path))
    assert places(printed) == ["<string>:5", "job.py:2"]
    assert "job.py:2" in (tmp_path / "out.html").read_text("utf-8")
    assert sorted(os.listdir(tmp_path)) == ["job.py", "out.html"]


def test_a_program_may_take_its_own_profile():
    program = "import ndalloc, numpy\nwith ndalloc.profile() as p: numpy.empty(1000)\nprint(p)"
    status, own, printed = outcome(*PROFILE, "-c", program)
    assert (status, places(own), places(printed)) == (0, ["<string>:2"], ["<string>:2"])


# This sets the limit as the C library does, through `configure` in the preloaded library's table.
FROM_C = (
    "(lambda limit: CFUNCTYPE(None, c_uint32, c_size_t)"
    "((c_void_p * 3).in_dll(CDLL(None), 'ndalloc_host')[2])(0, limit))"
)


@only_with_glibc
@pytest.mark.parametrize("set_limit", ["ndalloc.set_limit", FROM_C], ids=["python", "c"])
def test_a_program_that_fills_its_limit_under_malloc_gets_its_report(set_limit):
    # The profile's table of live arrays doubles at 114,688, and cannot.
    program = f"""if True:
        import ndalloc, numpy; from ctypes import *
        kept = [None] * 200_000
        for index in range(len(kept)):
            kept[index] = numpy.empty(1)
            if index == 100_000:
                {set_limit}(ndalloc.stats().live_bytes + 2_000_000)
    """
    status, _, errors = outcome(*PROFILE, "--malloc", "-c", program)
    assert (status, places(errors)) == (1, ["<string>:5"]) and "MemoryError" in errors


@only_with_glibc
@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is malloc replaced")
def test_a_program_may_grow_and_fork_while_its_limit_is_full():
    program = """if True:
        import ndalloc, os, time
        kept = [None] * 100_000
        ndalloc.set_limit(ndalloc.stats().live_bytes + 2_000_000)
        for turn in range(3):
            try:
                for index in range(turn * 30_000, len(kept)):
                    kept[index] = bytes(600)
            except MemoryError:
                pass
            # Python's small objects do not count against the limit.
            for _ in range(50_000):
                kept[0] = kept[0], turn
            time.sleep(0.03)
            os.wait() if os.fork() else os._exit(0)
    """
    # Python itself may not survive in the children, and may raise MemoryError anywhere.
    status, _, errors = outcome(*PROFILE, "--malloc", "-c", program)
    assert status in (0, 1) and "Lines held" in errors, errors


# glibc aborts if it cannot allocate the 32 bytes that record a thread-local's destructor.
FILLING = """if True:
        import ctypes, ndalloc, numpy, os, threading, time
        malloc = ctypes.PyDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        # In Python 3.13, an interrupt at the turn of this loop would escape a `try` around it.
        def loop():
            while malloc(32):
                pass
        def fill():
            try:
                ndalloc.set_limit(1)
                loop()
            except MemoryError:
                pass
"""


@only_with_glibc
@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is malloc replaced")
def test_a_thread_may_make_its_first_array_while_the_limit_is_full():
    program = """
        def work():
            fill()
            try:
                numpy.empty(100_000)
            except MemoryError:
                ndalloc.set_limit(None)
                print("survived")
        threading.Thread(target=work).start()
    """
    assert outcome(*PROFILE, "--malloc", "-c", FILLING + program)[:2] == (0, "survived\n")


@only_with_glibc
@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is malloc replaced")
def test_the_limit_may_fill_just_as_the_profile_has_started_its_threads():
    program = """
        # On one core, a new thread waits for its turn. Each fork starts the threads again.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for _ in range(20):
            if not os.fork():
                os._exit(0)
            time.time()
            fill()
            time.sleep(0.01)
            ndalloc.set_limit(None)
        print("survived")
    """
    assert outcome(*PROFILE, "--malloc", "-c", FILLING + program)[:2] == (0, "survived\n")


@only_with_glibc
@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is malloc replaced")
def test_a_block_that_fills_its_limit_under_malloc_ends_with_its_memory_error():
    program = """if True:
        import ndalloc, numpy
        kept = [None] * 100_000
        try:
            with ndalloc.profile():
                ndalloc.set_limit(ndalloc.stats().live_bytes + 20_000_000)
                for index in range(len(kept)):
                    kept[index] = numpy.ones(100)
        except MemoryError as error:
            del kept
            print(*error.__notes__)
    """
    assert "MiB  <string>:8" in output(NDALLOC, "run", "--malloc", "-c", program)


def test_the_program_may_have_modules_named_like_the_standard_librarys(tmp_path):
    write(tmp_path / "statistics.py", "print('mine')")
    assert outcome(*PROFILE, "-c", "import statistics", cwd=tmp_path)[:2] == (0, "mine\n")


@not_on_windows
def test_a_forked_child_prints_no_second_report():
    program = "import os, numpy; numpy.empty(1000); os.fork() and os.wait()"
    assert places(report("-c", program)) == ["<string>:1"]


def test_installed_code_is_shown_if_it_is_the_program_or_is_named(tmp_path):
    site = tmp_path / "site-packages"
    write(site / "tool.py", "import numpy\nnumpy.ones(1000)")
    for arguments, expected in [
        (["-c", "import tool"], "<string>:1"),
        (["-m", "tool"], "tool.py:2"),
        (["--library", "tool", "-c", "import tool"], "tool.py:2"),
        (["--all-libraries", "-m", "tool"], f"numpy{os.sep}"),
    ]:
        printed = report("--sort", "allocated", *arguments, PYTHONPATH=str(site))
        assert places(printed)[0].startswith(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "out.txt"], "must end in .html"),
        (["-o", "missing/out.html"], "cannot write a file at"),
        (["--top", "0"], "1 or more"),
        (["--library", "scikit-learn"], "named as in an import"),
    ],
)
def test_a_bad_option_is_refused_before_the_program_runs(options, cause, tmp_path):
    status, printed, errors = outcome(*PROFILE, *options, "-c", "print('ran')", cwd=tmp_path)
    assert (status, printed) == (2, "") and cause in errors


MANUAL = (ROOT / "docs/profiling.md").read_text()
WALK_THROUGH = ROOT / "benches/profile_discriminant.py"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@only_with_glibc
def test_the_examples_in_the_manual_run(tmp_path):
    programs = [each for each in blocks("python") if each.startswith("import")]
    excerpts = [each for each in blocks("python") if each not in programs]
    assert programs and excerpts
    assert all(each in WALK_THROUGH.read_text() for each in excerpts)
    if SEES_OBJECTS:
        output(*PYTHON, write(tmp_path / "example.py", programs[0]), cwd=tmp_path)
    status, _, errors = outcome(*PYTHON, "-c", programs[1], NDALLOC_CHECK="1")
    assert status != 0 and errors.startswith("ndalloc: overrun")
    assert re.findall(r":\d+ in <module>", errors) == re.findall(r":\d+ in <module>", MANUAL)

    (tmp_path / "benches").symlink_to(ROOT / "benches")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    printed = output("bash", "-ec", "exec 2>&1\n" + "".join(blocks("sh")), cwd=tmp_path, PATH=path)
    before, after = re.findall(r"^(\d+) of \d+ correct", printed, re.MULTILINE)
    assert before == after
    (shown,) = (each for each in blocks("text") if WALK_THROUGH.name in each)
    assert places(shown) and places(shown) == places(printed)[: len(places(shown))]
