"""The tools report on NumPy's arrays what they report without ndalloc."""

import re
import sys

import pytest
from reports import HERE, findings, run, runtime_of

ACCESSES = ["overflow_read", "overflow_write", "read_after_free", "write_after_free"]


def under(tool, *arguments):
    variables = {"PYTHONMALLOC": "malloc", "OPENBLAS_NUM_THREADS": "1"}
    if tool == "address":
        # CPython and NumPy leave blocks behind.
        variables |= {"LD_PRELOAD": runtime_of(tool), "ASAN_OPTIONS": "detect_leaks=0"}
    return run(tool, sys.executable, HERE / "arrays.py", *arguments, **variables)


@pytest.mark.parametrize("bug", ACCESSES)
def test_asan_reports_the_same(bug):
    stock, ours = (
        findings(under("address", which, f"{bug}:2001")[2]) for which in ("stock", "numpy")
    )
    assert ours == stock and any(finding.endswith("2001-byte") for finding in stock)


@pytest.mark.parametrize("constructor", ["numpy", "ndalloc"])
def test_asan_guards_the_smallest_arrays_and_passes_a_sound_program(constructor):
    assert under("address", constructor) == (0, "finished\n", "")
    report = under("address", constructor, "overflow_write:3")[2]
    assert findings(report)[0] == "heap-buffer-overflow" and "3-byte region" in report


def test_valgrind_reports_the_same():
    """CPython and the loader have reports of their own, so ours are told by their stacks."""
    bugs = [f"{bug}:{size}" for size, bug in enumerate([*ACCESSES, "uninitialised_read"], 2001)]

    def errors(constructor):
        _, printed, report = under("valgrind", constructor, *bugs)
        assert printed == "finished\n"
        errors = [error for error in re.split(r"==\d+== \n", report) if " lost in " not in error]
        planted = [error for error in errors if "ffi_call" in error]
        assert not [error for error in errors if "ndalloc" in error and error not in planted]
        return findings("".join(planted))

    stock = errors("stock")
    assert errors("numpy") == stock
    assert len(stock) >= 9 and "depends on uninitialised" in stock
