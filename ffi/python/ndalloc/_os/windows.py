"""Windows."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from subprocess import Popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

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
    import sysconfig
    from zipfile import is_zipfile

    folder = os.path.normcase(os.path.dirname(command))
    is_ours = folder == os.path.normcase(sysconfig.get_path("scripts"))
    return sys.executable if is_ours and is_zipfile(command) else None
