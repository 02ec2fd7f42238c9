"""Windows."""

from __future__ import annotations

import os
import signal
import sys
import sysconfig
import threading
from collections.abc import Mapping
from contextlib import suppress
from subprocess import Popen
from typing import NoReturn

from ndalloc._os.common import Usage

assert sys.platform == "win32"


def become(command: list[str], variables: Mapping[str, str], *, is_python: bool) -> NoReturn:
    """No process can replace itself, so this one waits for the program and takes its status."""
    # The console sends these to the program too. Ignoring them would be inherited.
    for number in signal.SIGINT, signal.SIGBREAK:
        signal.signal(number, lambda *_: None)
    child = Popen(command, env=variables, close_fds=False)
    _end_with_us(child.pid)
    status = child.wait()
    # The status of a crash has its top bit set, and `exit` takes a signed number.
    sys.exit(status - (status >> 31 << 32))


def _end_with_us(process: int) -> None:
    """Have a process killed if this one is. Its own children are left alone, as on POSIX."""
    import _winapi
    from ctypes import c_uint32, c_void_p, sizeof, windll

    kernel, extended_limits, flags = windll.kernel32, 9, 4
    memory_limits, silent_breakaway, kill_on_close = 0x300, 0x1000, 0x2000
    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION. It starts as a copy, as the new job will hide ours.
    limits = (c_uint32 * 36)()
    kernel.QueryInformationJobObject(None, extended_limits, limits, sizeof(limits), None)
    limits[flags] = limits[flags] & memory_limits | silent_breakaway | kill_on_close
    # The handle stays open until this process ends.
    job = c_void_p(kernel.CreateJobObjectW(None, None))
    kernel.SetInformationJobObject(job, extended_limits, limits, sizeof(limits))
    with suppress(OSError):
        handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, process)
        kernel.AssignProcessToJobObject(job, c_void_p(handle))


def is_executable(file: str) -> bool:
    """Tell a file that the system runs from one that Python does."""
    return file.lower().endswith((".exe", ".com", ".bat", ".cmd"))


def python_of(command: str) -> str | None:
    """An installer makes a command of a launcher and a zip file, which Python can run itself."""
    from zipfile import is_zipfile

    folder = os.path.normcase(os.path.dirname(command))
    is_ours = folder == os.path.normcase(sysconfig.get_path("scripts"))
    return sys.executable if is_ours and is_zipfile(command) else None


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
        import psutil

        with suppress(psutil.Error):
            first = psutil.Process(self._child.pid)
            others = first.children(recursive=True)
            for member in others:
                self._hold(member.pid)
            sizes = [member.memory_info() for member in (first, *others)]
            self._peak = max(self._peak, *(size.peak_wset for size in sizes))
            if others:
                return sum(size.rss for size in sizes)
        return 0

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
