"""`PythonAlloc`, through the PyO3 example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ndalloc
import pytest
from support import ROOT, run_python


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    target = ROOT / "target/pyo3-example"
    manifest = ROOT / "ffi/python/examples/pyo3/Cargo.toml"
    command = ["cargo", "build", "--quiet", "--manifest-path", manifest, "--target-dir", target]
    # Without the signature, PyO3 is not rebuilt when another Python takes the same path.
    python = {"PYO3_PYTHON": sys.executable, "PYO3_ENVIRONMENT_SIGNATURE": sys.version}
    subprocess.run(command, env=os.environ | python, check=True)
    folder = tmp_path_factory.mktemp("series")
    shutil.copy(target / "debug/libseries.so", folder / "series.so")
    return str(folder)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"LD_PRELOAD": str(Path(ndalloc.__file__).with_name("libndalloc_malloc.so"))},
    ],
    ids=["plain", "preloaded"],
)
def test_stats_trim_and_the_limit_see_the_module(folder, variables):
    source = """
        import ndalloc, series
        MB = 10**6
        before = ndalloc.stats().live_bytes
        numbers = series.Series(MB)
        assert ndalloc.stats().live_bytes >= before + 8 * MB and numbers.total() == 0
        numbers.repeat(2, 2 * MB)
        assert ndalloc.stats().live_bytes >= before + 24 * MB

        ndalloc.set_limit(ndalloc.stats().live_bytes + 50 * MB)
        for grow in lambda: series.Series(20 * MB), lambda: numbers.repeat(0, 20 * MB):
            try:
                grow()
            except MemoryError as error:
                print(str(error)[:15])
        assert numbers.total() == 4 * MB

        del numbers
        ndalloc.trim()
        assert ndalloc.stats().live_bytes < before + MB
    """
    printed = run_python(source, PYTHONPATH=folder, **variables)
    assert printed == "ndalloc's limit\n" * 2


def test_without_the_package_the_import_fails_and_can_be_tried_again(folder):
    source = """
        import sys
        sys.modules["ndalloc"] = None
        try:
            import series
        except ImportError as error:
            print(error)
        del sys.modules["ndalloc"]
        import series
        assert series.Series(1000).total() == 0
    """
    assert "ndalloc" in run_python(source, PYTHONPATH=folder)
