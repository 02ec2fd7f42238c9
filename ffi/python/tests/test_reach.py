"""Naming libraries, `reach()`, and Python's own objects."""

import ndalloc
import numpy as np
import pytest
from commands import OWNED, PYTHON, RUN, output, write
from support import FREE_THREADED, MIB, has_arenas, isolated, only_with_glibc, run_python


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
    for names, expected in ("torch", "torch\nFalse"), ("auto, Arrow", "1\nTrue"):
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


@only_with_glibc
def test_reach_says_what_to_do_about_a_library_that_only_malloc_serves(tmp_path):
    write(tmp_path / "onnxruntime.py", "")
    source = "import ndalloc, onnxruntime; print(ndalloc.reach()['onnxruntime'])"
    without, under = (output(*RUN, *way, "-c", source, cwd=tmp_path) for way in ([], ["--malloc"]))
    assert without.startswith("not served") and "--malloc" in without and under.startswith("served")
    assert "enable_cpu_mem_arena" in without and "enable_cpu_mem_arena" in under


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
def test_reach_says_whether_python_is_served():
    source = (
        "import numpy, ndalloc; print(*(ndalloc.reach()[n].served for n in ['numpy', 'python']))"
    )
    for options in [], ["--malloc"]:
        assert output(*RUN, *options, "-c", source) == f"True {not FREE_THREADED}"
    assert output(*RUN, "-c", source, PYTHONMALLOC="default" if FREE_THREADED else "malloc") == (
        "True False"
    )


def small_objects():
    return [(number, str(number)) for number in range(200_000)]


@has_arenas
@isolated()
def test_small_objects_are_served_and_outlive_every_switch():
    batches = []
    for switch in int, ndalloc.install, ndalloc.uninstall:
        switch()
        batches.append(small_objects())
        is_ours = ndalloc._native.owns_address(id(batches[-1][-1]))
        assert is_ours == (switch is ndalloc.install) == ndalloc.reach()["python"].served
    assert batches[0] == batches[1] == batches[2] and ndalloc.stats().live_bytes > 20 * MIB
    del batches
    assert ndalloc.stats().live_bytes < 5 * MIB


MUCH_LIKE_STOCK = {
    "small objects": "kept = [{'a': n, 'b': str(n)} for n in range(500_000)]",
    "freed small objects": "[{'a': n, 'b': str(n)} for n in range(500_000)]",
    "freed bytes": "kept = [(b'x' * 2_000_000, [n] * 300) for n in range(100)]; "
    "kept = [pair[1] for pair in kept]",
    "sparse bytes": "import ctypes; new = ctypes.pythonapi.PyMem_Malloc; "
    "new.restype = ctypes.c_void_p; "
    "[ctypes.memset(start + (n << 20), 1, 1) for start in [new(200 << 20)] for n in range(200)]",
}


@only_with_glibc
@pytest.mark.parametrize("job", MUCH_LIKE_STOCK)
def test_objects_take_about_what_they_take_on_stock(job):
    def growth(install):
        return int(
            run_python(f"""
                import ndalloc, support
                before = support.resident()
                {install}
                {MUCH_LIKE_STOCK[job]}
                ndalloc.trim()
                print(support.resident() - before)
            """)
        )

    assert growth("ndalloc.install()") < 1.05 * growth("") + 6 * MIB


@isolated("-X", "tracemalloc")
def test_objects_outlive_a_tracer_that_was_started_first():
    import tracemalloc

    ndalloc.install()
    objects = [b"x" * size for size in (1000, MIB, 8 * MIB)]
    assert tracemalloc.get_traced_memory()[0] > 9 * MIB
    tracemalloc.stop()
    assert not any(map(ndalloc.owns, objects))
    del objects


def test_having_the_package_imports_nothing_when_python_starts():
    modules = output(*PYTHON, "-c", "import sys; print(*sys.modules)").split()
    assert not [name for name in modules if "ndalloc" in name or name == "pkgutil"]
