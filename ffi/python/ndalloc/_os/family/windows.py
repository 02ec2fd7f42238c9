"""Windows."""

import sys
import threading
from contextlib import suppress
from subprocess import Popen

from ndalloc._os.family.common import Usage, memory_of_family

assert sys.platform == "win32"


class Family:
    """A child process and its descendants.

    A parent is not charged for its children, and a virtual environment's `python.exe` is only the
    parent of the real one. So each member is held open once it is seen, and asked after its end.
    """

    def __init__(self, child: Popen[bytes]) -> None:
        self._child = child
        self._lock = threading.Lock()
        self._handles: dict[int, int] = {}
        # Wine tells nothing of a process that has ended.
        self._peak = 0
        self._hold(child.pid)

    def held_together(self) -> int:
        """The memory that they hold now. 0 for one process, whose peak `wait()` gives exactly."""
        sizes = memory_of_family(self._child.pid)
        for member, size in sizes.items():
            self._hold(member)
            self._peak = max(self._peak, size.peak_wset)
        return sum(size.rss for size in sizes.values()) if len(sizes) > 1 else 0

    def wait(self) -> Usage:
        """Wait for the child's end, and set its `returncode`."""
        self._child.wait()
        with self._lock:
            handles, self._handles = self._handles, {}
        peaks, faults, kernel, user = zip(*map(_close, handles.values()), strict=True)
        return Usage(max(self._peak, *peaks), sum(faults), sum(kernel), sum(user))

    def _hold(self, process: int) -> None:
        import _winapi

        query_and_read = 0x1000 | 0x10
        with self._lock, suppress(OSError):
            if process not in self._handles and self._child.returncode is None:
                self._handles[process] = _winapi.OpenProcess(query_and_read, False, process)


def _close(handle: int) -> Usage:
    """Close a process's handle, and give what that process used."""
    from ctypes import Structure, byref, c_size_t, c_uint32, c_uint64, c_void_p, sizeof, windll

    class Counters(Structure):
        """PROCESS_MEMORY_COUNTERS."""

        _fields_ = (
            ("size", c_uint32),
            ("page_faults", c_uint32),
            ("peak_working_set", c_size_t),
            ("others", c_size_t * 7),
        )

    process, counters = c_void_p(handle), Counters()
    windll.kernel32.K32GetProcessMemoryInfo(process, byref(counters), sizeof(counters))
    # In units of 100 ns.
    times = _, _, kernel, user = [c_uint64() for _ in range(4)]
    windll.kernel32.GetProcessTimes(process, *map(byref, times))
    windll.kernel32.CloseHandle(process)
    return Usage(
        counters.peak_working_set, counters.page_faults, kernel.value / 1e7, user.value / 1e7
    )
