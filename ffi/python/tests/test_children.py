"""Installing when NumPy is imported, and in child processes."""

import os

import pytest
from commands import OWNED, PYTHON, RUN, outcome, output, write
from support import not_on_windows

FAMILY = f"""
    import multiprocessing, os, subprocess, sys

    def owned():
        import numpy, ndalloc
        return ndalloc.owns(numpy.ones(1000))

    def in_pool(method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.apply(owned)

    def in_joblib():
        from joblib import Parallel, delayed
        (answer,) = Parallel(2)([delayed(lambda: (os.getpid(), owned()))()])
        assert answer[0] != os.getpid()
        return answer[1]

    def in_subprocess():
        return subprocess.check_output([sys.executable, "-c", {OWNED!r}], text=True).strip()

    if __name__ == "__main__":
        import ndalloc
        exec(sys.argv[1])
"""
EVERYWHERE = """
pools = map(in_pool, ["fork", "spawn", "forkserver"])
print(*pools, in_joblib(), in_subprocess(), owned())
"""


@pytest.fixture
def family(tmp_path):
    return write(tmp_path / "family.py", FAMILY)


@pytest.mark.skipif(os.name != "nt", reason="the tests below have more")
def test_spawned_children_follow_run_and_install(family):
    children = '\nprint(in_pool("spawn"), in_subprocess())'
    assert output(*RUN, family, children) == "True True"
    assert output(*PYTHON, family, "ndalloc.install(children=True)" + children) == "True True"
    assert output(*PYTHON, family, "ndalloc.install()" + children) == "False False"


@not_on_windows
def test_run_reaches_every_kind_of_child(family):
    assert output(*RUN, family, EVERYWHERE).split() == ["True"] * 6


@not_on_windows
def test_install_with_children_reaches_every_kind_of_child(family):
    printed = output(*PYTHON, family, "ndalloc.install(children=True)" + EVERYWHERE)
    assert printed.split() == ["True"] * 6


@not_on_windows
def test_plain_install_reaches_only_forked_children(family):
    printed = output(*PYTHON, family, "ndalloc.install()" + EVERYWHERE)
    assert printed == "True False False False False True"


@not_on_windows
def test_a_fork_server_that_is_already_running_follows_install_and_uninstall(family):
    steps = """if True:
        for step in int, lambda: ndalloc.install(children=True), ndalloc.uninstall:
            step()
            print(in_pool("forkserver"), os.environ.get("NDALLOC_INSTALL"))
    """
    assert output(*PYTHON, family, steps) == "False None\nTrue 1\nFalse None"


@pytest.mark.parametrize(
    ("value", "owned"), [("1", True), (" Yes ", True), ("0", False), ("OFF", False), ("", False)]
)
def test_the_variable_is_read_as_people_type_it(value, owned):
    assert output(*PYTHON, "-c", OWNED, NDALLOC_INSTALL=value) == str(owned)


def test_a_value_that_makes_no_sense_gets_one_line():
    status, printed, errors = outcome(*PYTHON, "-c", OWNED, NDALLOC_INSTALL="please\ndo")
    assert (status, printed) == (0, "False\n")
    (line,) = errors.splitlines()
    assert "NDALLOC_INSTALL" in line and "1 or 0" in line


def test_without_the_variable_python_starts_without_ndalloc():
    assert output(*PYTHON, "-c", "import sys; print('ndalloc' in sys.modules)") == "False"


def test_numpy_is_imported_only_by_the_program_and_keeps_its_own_loader():
    source = """if True:
        import importlib.util, sys
        assert importlib.util.find_spec("numpy").loader.is_package("numpy")
        assert "numpy" not in sys.modules
        import numpy
        print(type(numpy.__loader__), type(numpy.__spec__.loader))
        """
    expected = output(*PYTHON, "-c", source)
    assert output(*PYTHON, "-c", source + OWNED, NDALLOC_INSTALL="1") == expected + "\nTrue"


def test_a_lazily_loaded_numpy_is_reached():
    source = """if True:
        import importlib.util, sys
        spec = importlib.util.find_spec("numpy")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["numpy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["numpy"])
        """
    assert output(*PYTHON, "-c", source + OWNED, NDALLOC_INSTALL="1") == "True"


def test_uninstall_before_numpy_is_imported_holds():
    source = "import ndalloc; ndalloc.uninstall(); " + OWNED
    assert output(*PYTHON, "-c", source, NDALLOC_INSTALL="1") == "False"


def test_a_numpy_that_is_not_supported_still_imports(tmp_path):
    write(tmp_path / "numpy.py", "__version__ = '1.21.6'")
    status, _, errors = outcome(*PYTHON, "-c", "import numpy", cwd=tmp_path, NDALLOC_INSTALL="1")
    assert status == 0 and "ndalloc is not in use" in errors and "1.21.6" in errors


def test_a_subinterpreter_starts_in_silence_and_is_refused_the_package():
    pytest.importorskip("_testcapi")
    inner = "try: import ndalloc\nexcept ImportError as error: print(error, flush=True)"
    source = f"import _testcapi; _testcapi.run_in_subinterp({inner!r}); {OWNED}"
    refusal, owned = output(*PYTHON, "-c", source, NDALLOC_INSTALL="1").splitlines()
    assert "subinterpreter" in refusal and owned == "True"
