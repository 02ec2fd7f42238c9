"""Checked mode names the Python line."""

import re
import textwrap

import pytest
from commands import PYTHON, RUN, outcome, output, write
from support import ABORTED, only_with_glibc

START = """\
import ctypes, threading
import numpy as np
from numpy.lib.stride_tricks import as_strided
import ndalloc
ndalloc.install()
"""

OVERRUN = "as_strided(a, (len(a) + 1,))[-1] = 1"
# Only C can free an array's data twice, so the second array is made to own the same data.
SHARE_DATA = """
b = np.empty(100)
offset = object.__basicsize__
ctypes.c_void_p.from_address(id(b) + offset).value = a.ctypes.data
"""

FAULTS = {
    "overrun": ("overrun", f"a = np.empty(100)  # named\n{OVERRUN}\ndel a  # named"),
    "through a library": ("overrun", f"a = np.ones(100)  # named\n{OVERRUN}\ndel a"),
    "in a constructor": ("overrun", f"a = ndalloc.zeros(100)  # named\n{OVERRUN}\ndel a"),
    "still alive": ("overrun", f"a = np.zeros(100)  # named\n{OVERRUN}\nndalloc.check()  # named"),
    "resized": (
        "overrun",
        f"a = np.ones(5)\na.resize(100, refcheck=False)  # named\n{OVERRUN}\ndel a",
    ),
    "on a thread": (
        "overrun",
        f"def work():\n  a = np.ones(100)  # named\n  {OVERRUN}\n"
        "threading.Thread(target=work).start()",
    ),
    "during a profile": (
        "overrun",
        f"with ndalloc.profile():\n  a = np.ones(100)  # named\n  {OVERRUN}\n  del a",
    ),
    "write after free": (
        "write after free",
        """
        a = np.ones(100)  # named
        address = a.ctypes.data
        del a  # named
        ctypes.memset(address + 16, 0, 8)
        ndalloc.check()
        """,
    ),
    "double free": ("double free", f"a = np.ones(100)  # named{SHARE_DATA}del a  # named\ndel b"),
}


def assert_reported(launcher, kind, fault, tmp_path):
    source = START + textwrap.dedent(fault)
    script = write(tmp_path / "faulty.py", source)
    status, _, report = outcome(*launcher, script, NDALLOC_CHECK="1")
    assert status == ABORTED
    assert report.startswith(f"ndalloc: {kind}") and re.search(r"\b800\b", report)
    for number, line in enumerate(source.splitlines(), 1):
        assert "# named" not in line or f"{script}:{number} in " in report


@pytest.mark.parametrize("fault", FAULTS)
def test_a_report_has_the_size_and_the_users_lines(fault, tmp_path):
    assert_reported(PYTHON, *FAULTS[fault], tmp_path)


@only_with_glibc
@pytest.mark.parametrize("fault", ["resized", "write after free", "double free"])
def test_the_lines_are_named_when_ndalloc_is_malloc_too(fault, tmp_path):
    assert_reported([*RUN, "--malloc"], *FAULTS[fault], tmp_path)


def test_the_constructors_smallest_arrays_are_guarded_too():
    source = f"{START}a = ndalloc.empty(2)\n{OVERRUN}\ndel a"
    status, _, report = outcome(*PYTHON, "-c", source, NDALLOC_CHECK="1")
    assert status == ABORTED and "<string>:6 in <module>" in report


@pytest.mark.parametrize(
    "launcher",
    [PYTHON, pytest.param([*RUN, "--malloc"], marks=only_with_glibc)],
    ids=["plain", "malloc"],
)
def test_an_array_that_is_never_freed_is_listed_at_exit(launcher, tmp_path):
    leak = "ctypes.pythonapi.Py_IncRef(ctypes.py_object(np.ones(1000)))"
    script = write(
        tmp_path / "leaky.py", f"{START}{leak}\nkept = np.ones(4_000_000)\nnp.ones(5_000_000)"
    )
    status, _, report = outcome(*launcher, script, NDALLOC_CHECK="leaks")
    listed = f"leak: 8000 bytes in 1 block, allocated at:\nndalloc:     {script}:6 in <module>"
    assert status == 0 and listed in report
    assert max(map(int, re.findall(r"leak: (\d+) bytes", report))) < 30_000_000


def test_a_sound_program_runs_as_usual_but_for_poison():
    source = """
        assert np.isnan(np.empty(100)).all() and not np.zeros(100).any()
        assert np.fromstring("1 " * 10_000, sep=" ").sum() == 10_000
        try:
            [np.ones(10), {}["arrays are freed as this goes up"]]
        except KeyError as error:
            print(error)
        ndalloc.check()
        left_for_shutdown = np.ones(100)
    """
    printed = output(*PYTHON, "-c", START + textwrap.dedent(source), NDALLOC_CHECK="1")
    assert printed == "'arrays are freed as this goes up'"
