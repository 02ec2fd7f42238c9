"""What the tests share."""

import functools
import os
import platform
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest

MIB = 1 << 20
TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parents[2]
# The status of a process that ndalloc has stopped.
ABORTED = 0xC0000409 if os.name == "nt" else -signal.SIGABRT
HAS_GLIBC = platform.libc_ver()[0] == "glibc"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# What ndalloc adds to an array's size, to keep arrays from touching.
SPARE = 1 if np.lib.NumpyVersion(np.__version__) < "2.1.0" else 0

only_with_glibc = pytest.mark.skipif(not HAS_GLIBC, reason="it needs Linux with glibc")
needs_huge_pages = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="skipped: the kernel has no huge pages",
)
has_arenas = pytest.mark.skipif(FREE_THREADED, reason="this build's objects cannot be served")
not_on_windows = pytest.mark.skipif(os.name == "nt", reason="it needs forks, signals or a shell")

multiarray = np.core.multiarray if np.__version__.startswith("1.") else np._core.multiarray


def run_python(source, *options, **variables):
    """Run source in a new interpreter, which must succeed in silence on stderr. Return stdout."""
    result = subprocess.run(
        [sys.executable, *options, "-c", textwrap.dedent(source)],
        env=os.environ | variables,
        cwd=TESTS,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def isolated(*options, **variables):
    """Run the test in an interpreter of its own, with these options and environment variables."""

    def decorate(test):
        @functools.wraps(test)
        def launch():
            source = f"""
                from {test.__module__} import {test.__name__} as test
                test.__wrapped__()
            """
            run_python(source, *options, **variables)

        return launch

    return decorate


def pose_as_numpy(version):
    """Make NumPy look like another 2.x, to an ndalloc that has not yet used it."""
    np.__version__ = version
    sys.modules["numpy._core._multiarray_umath"] = multiarray._multiarray_umath


def _process():
    import psutil

    return psutil.Process()


def threads():
    if sys.platform != "linux":
        return _process().num_threads()
    return len(os.listdir("/proc/self/task"))


def resident():
    """The process's resident memory in bytes."""
    if sys.platform != "linux":
        return _process().memory_info().rss
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def address(array):
    return array.__array_interface__["data"][0]


def is_aligned(array):
    return address(array) % (64 if array.nbytes >= 512 else 16) == 0


def advised_ranges():
    """The addresses for which huge pages have been asked."""
    mapping = r"^(\w+)-(\w+) .*?^VmFlags:([^\n]*)"
    found = re.findall(mapping, Path("/proc/self/smaps").read_text(), re.M | re.S)
    return [range(int(start, 16), int(end, 16)) for start, end, flags in found if " hg" in flags]
