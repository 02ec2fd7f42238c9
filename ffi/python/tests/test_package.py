"""The package as a whole: what importing it does, its types and its manual."""

import re
import subprocess
import sys
import sysconfig

import ndalloc
import pytest
from support import ROOT, only_with_glibc, run_python


def test_importing_loads_nothing_else_and_changes_nothing():
    run_python("""
        import os, sys
        modules, environment = set(sys.modules), dict(os.environ)
        hooks = list(sys.meta_path)
        import ndalloc
        loaded = {name.partition(".")[0] for name in set(sys.modules) - modules}
        assert loaded <= {"ndalloc", "__future__"}, loaded
        assert (dict(os.environ), sys.meta_path) == (environment, hooks)
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 1
        assert ndalloc.stats().mapped_bytes == 0

        import numpy as np
        assert not ndalloc.owns(np.ones(1000))
    """)


def test_calls_that_are_not_about_arrays_do_not_import_numpy():
    run_python("""
        import sys, ndalloc
        ndalloc.set_limit("1GiB"), ndalloc.trim(), repr(ndalloc.stats()), ndalloc.uninstall()
        assert "numpy" not in sys.modules
    """)


@pytest.mark.parametrize("call", ["install()", "empty(1)", "scope().__enter__()"])
def test_a_missing_or_old_numpy_is_an_import_error(call):
    output = run_python(f"""
        import sys, types, ndalloc
        for numpy in None, types.ModuleType("numpy"):
            if numpy:
                numpy.__version__ = "1.21.6"
            sys.modules["numpy"] = numpy
            try:
                ndalloc.{call}
            except ImportError as error:
                print(error)
    """)
    missing, old = output.splitlines()
    assert "numpy" in missing
    assert old == "ndalloc works with NumPy 1.26 and 2.x, but this is NumPy 1.21.6"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_the_gil_stays_off():
    run_python("import sys, ndalloc; ndalloc.install(); assert not sys._is_gil_enabled()")


def test_the_stubs_match_the_native_module(tmp_path):
    pytest.importorskip("mypy")
    allowed = tmp_path / "allowed"
    allowed.write_text("ndalloc._native.__all__\n")
    command = [sys.executable, "-m", "mypy.stubtest", "--allowlist", allowed, "ndalloc._native"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@only_with_glibc
def test_the_module_fits_the_static_tls_that_glibc_has_to_spare():
    """Otherwise each allocation reaches its thread's cache by a slower function."""
    command = ["readelf", "--wide", "--segments", ndalloc._native.__file__]
    size = re.search(r"TLS( +\S+){5}", subprocess.check_output(command, text=True))[1]
    assert int(size, 16) <= 512


def test_the_package_is_marked_as_typed_and_has_a_version():
    from importlib import metadata, resources

    assert resources.files("ndalloc").joinpath("py.typed").is_file()
    assert ndalloc.__version__ == metadata.version("ndalloc")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/services.md",
        "docs/settings.md",
        "docs/troubleshooting.md",
    ],
)
def test_the_examples_in_the_manual_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        run_python(example)
