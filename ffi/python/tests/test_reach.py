"""Naming libraries, `reach()`, and what is done for the blocks that stay with glibc."""

import re
import sys
import sysconfig
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from commands import OWNED, PYTHON, RUN, output, write
from support import MIB, advised_ranges, isolated, needs_huge_pages, only_with_glibc

FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
objects_are_glibc_s = pytest.mark.skipif(
    bool(FREE_THREADED), reason="this build does not take objects from malloc"
)


@isolated()
def test_reach_follows_install_and_uninstall():
    assert list(ndalloc.reach()) == ["numpy", "small arrays", "python"]
    for switch, installed in (int, False), (ndalloc.install, True), (ndalloc.uninstall, False):
        switch()
        numpy = ndalloc.reach()["numpy"]
        assert ndalloc.is_installed() == numpy.served == bool(numpy) == installed
        assert ("install()" in numpy.advice) != installed
    assert repr(ndalloc.reach()).splitlines()[0] == (
        "numpy         not served: ndalloc is not installed. "
        "To change that, call ndalloc.install()."
    )


@isolated()
def test_only_the_libraries_that_are_named_are_served_and_calls_add_up():
    ndalloc.install([" PyTorch "])
    assert ndalloc.is_installed() and not ndalloc.owns(np.ones(1000))
    assert "install(['numpy'])" in ndalloc.reach()["numpy"].advice
    ndalloc.install("scikit-learn")
    ndalloc.install(("numba",))
    assert ndalloc.owns(np.ones(1000)) and ndalloc.reach()["numpy"]


@pytest.mark.parametrize(
    ("libraries", "error", "message"),
    [
        (["numpy", "tensorflow"], ValueError, "no library 'tensorflow'; it knows numpy, "),
        ("polars", ValueError, "built in"),
        ([], ValueError, "empty"),
        (True, TypeError, "not True"),
        ([np], TypeError, "names such as"),
    ],
)
def test_a_wrong_choice_is_explained_and_changes_nothing(libraries, error, message):
    with pytest.raises(error, match=message):
        ndalloc.install(libraries, children=True)
    assert not ndalloc.is_installed() and not ndalloc.owns(np.ones(1000))


def test_names_reach_child_processes():
    inner = f"import os; print(os.environ['NDALLOC_INSTALL']); {OWNED}"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])"
    for names, expected in ("torch", "torch\nFalse"), ("auto, Arrow", "auto,pyarrow\nTrue"):
        install = f"import ndalloc; ndalloc.install({names!r}, children=True); "
        assert output(*PYTHON, "-c", install + child) == expected
        assert output(*RUN, "--serve", names, "-c", child) == expected


@pytest.mark.parametrize("name", ["torch", "pyarrow", "pandas", "polars"])
def test_a_module_of_the_user_s_own_under_a_known_name_imports_in_silence(tmp_path, name):
    write(tmp_path / f"{name}.py", "answer = 42")
    source = f"import ndalloc, {name}; print({name}.answer, ndalloc.reach()[{name!r}].served)"
    expected = f"42 {name == 'pandas'}"
    assert (
        output(*RUN, "-c", f"import numpy; {source}; ndalloc.owns(b'x')", cwd=tmp_path) == expected
    )


def test_reach_notices_an_import_that_went_past_us():
    source = """if True:
        import importlib.machinery, sys, ndalloc
        sys.meta_path.insert(0, importlib.machinery.PathFinder)
        import numpy
        for step in int, ndalloc.install:
            step()
            print(ndalloc.reach()["numpy"].served, ndalloc.owns(numpy.ones(1000)))
    """
    assert output(*RUN, "-c", source) == "False False\nTrue True"


@only_with_glibc
def test_under_malloc_reach_says_that_python_is_served():
    source = (
        "import numpy, ndalloc; print(*(ndalloc.reach()[n].served for n in ['numpy', 'python']))"
    )
    assert output(*RUN, "-c", source) == "True False"
    assert output(*RUN, "--malloc", "-c", source) == f"True {not FREE_THREADED}"


def is_advised(data):
    return any(id(data) + MIB in addresses for addresses in advised_ranges())


def large_object_is_advised():
    """Over 32 MiB, so that glibc maps it afresh."""
    data = b"x" * (40 * MIB)
    assert not ndalloc.owns(data)
    return is_advised(data)


@only_with_glibc
@needs_huge_pages
@objects_are_glibc_s
@isolated()
def test_large_objects_get_huge_pages_while_it_is_installed_and_allowed():
    assert not large_object_is_advised()
    ndalloc.install()
    assert large_object_is_advised() and "huge pages" in ndalloc.reach()["python"].reason
    assert not is_advised(bytes(40 * MIB))
    ndalloc.set_huge_pages(False)
    assert not large_object_is_advised() and "huge pages" not in ndalloc.reach()["python"].reason
    ndalloc.set_huge_pages(True)
    ndalloc.uninstall()
    assert not large_object_is_advised()


@only_with_glibc
@needs_huge_pages
@pytest.mark.parametrize("variable", ["NDALLOC_HUGE_PAGES", "NUMPY_MADVISE_HUGEPAGE"])
def test_large_objects_get_no_huge_pages_if_a_variable_refuses_them(variable):
    source = "import test_reach; print(test_reach.large_object_is_advised())"
    assert output(*RUN, "-c", source, cwd=Path(__file__).parent, **{variable: "0"}) == "False"


@only_with_glibc
@objects_are_glibc_s
@isolated()
def test_a_growing_object_is_moved_and_not_copied():
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    ndalloc.install()
    data = bytearray(64 * MIB)
    before = peak()
    for _ in range(16):
        data += bytes(MIB)
    assert 8 * MIB < peak() - before < 40 * MIB


@isolated("-X", "tracemalloc")
def test_objects_outlive_a_tracer_that_was_started_first():
    import tracemalloc

    ndalloc.install()
    objects = [b"x" * size for size in (1000, MIB, 8 * MIB)]
    assert tracemalloc.get_traced_memory()[0] > 9 * MIB
    tracemalloc.stop()
    assert not any(map(ndalloc.owns, objects))
    del objects


@pytest.mark.skipif(sys.version_info < (3, 15), reason="earlier ones do not read .start files")
def test_the_start_file_is_the_one_that_runs():
    assert output(*PYTHON, "-c", "import sys; print('_ndalloc_startup' in sys.modules)") == "True"
