"""Run NumPy's own tests under ndalloc.install().

    python ffi/python/tests/numpy_suite.py [--quick] [pytest's options]

The whole run needs pytest, hypothesis, meson, ninja and Cython; the quick one, the first two.
"""

import argparse
import os
import sys
from pathlib import Path

import ndalloc
import numpy as np
import pytest

NUMPY = Path(np.__file__).parent
CORE = NUMPY / ("core" if np.__version__.startswith("1.") else "_core")
# These test build tools and type stubs.
LEFT_OUT = {"f2py", "typing", "distutils", "_pyinstaller"}
WHOLE = [tests for tests in sorted(NUMPY.glob("**/tests")) if tests.parent.name not in LEFT_OUT]
# These resize, pickle, sort and parse text, which makes the less usual calls of a handler.
QUICK = [
    CORE / "tests/test_regression.py",
    CORE / "tests/test_item_selection.py",
    CORE / "tests/test_indexing.py",
    CORE / "tests/test_records.py",
    CORE / "tests/test_dlpack.py",
    NUMPY / "lib/tests/test_loadtxt.py",
    NUMPY / "lib/tests/test_arraysetops.py",
]
# These expect the default handler to be named "default_allocator".
COMPARE_THE_NAME = {
    "test_default_policy_singleton",
    "test_context_locality",
    "test_thread_locality",
}


class UnderNdalloc:
    def pytest_collection_modifyitems(self, config, items):
        named = [item for item in items if item.name in COMPARE_THE_NAME]
        config.hook.pytest_deselected(items=named)
        items[:] = [item for item in items if item not in named]

    def pytest_runtest_setup(self, item):
        assert ndalloc.owns(np.empty(1)), "an earlier test left another handler in place"
        obstacle = ndalloc._native.short_cut_obstacle()
        # Before 2.2, these tests switch the rules of promotion.
        is_expected = obstacle == "old promotion" and item.path.stem == "test_nep50_promotions"
        assert obstacle is None or is_expected or np.__version__.startswith(("1.", "2.1.")), (
            obstacle
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="run the part that CI runs")
    options, for_pytest = parser.parse_known_args()
    ndalloc.install()
    arguments = ["-q", "-m", "not slow", "-p", "no:cacheprovider", "-c", os.devnull]
    arguments += [f"--rootdir={NUMPY}", f"--confcutdir={NUMPY}", *for_pytest]
    arguments += map(str, QUICK if options.quick else WHOLE)
    return pytest.main(arguments, plugins=[UnderNdalloc()])


if __name__ == "__main__":
    sys.exit(main())
