"""macOS and the BSDs, and what Linux shares with them."""

from __future__ import annotations

import os
import re
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from ndalloc._os.common import PYTHON, Usage, start_of

if TYPE_CHECKING:
    from collections.abc import Mapping
    from subprocess import Popen

assert sys.platform != "win32"

# ELF, and Mach-O for one processor or several.
_EXECUTABLES = b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"


def become(command: list[str], variables: Mapping[str, str], *, is_python: bool) -> NoReturn:
    """Replace this process with the program, which so runs exactly as it would by itself."""
    if not is_python:
        # Python ignores these, and other programs do not expect to inherit that.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], command, variables)


def is_executable(file: str) -> bool:
    """Tell a file that the system runs from one that Python does."""
    is_native = start_of(file).startswith(_EXECUTABLES) or file.endswith(".sh")
    return is_native and os.access(file, os.X_OK)


def python_of(command: str) -> str | None:
    """The interpreter that an installer has written into a command's first lines."""
    # A path that is long or has spaces stands on the second line, which is for `sh`.
    pattern = rf"""#!\s*(/\S*/{PYTHON})\s|#!/bin/sh\n'''exec' ["']?(/.*?/{PYTHON})["' ]"""
    found = re.match(pattern, os.fsdecode(start_of(command)))
    return found and (found[1] or found[2])


class Family:
    """A child process and its descendants."""

    def __init__(self, child: Popen[bytes]) -> None:
        self._child = child

    def held_together(self) -> int:
        """The memory that they hold now. 0 for one process, whose peak `wait()` gives exactly."""
        import psutil

        with suppress(psutil.Error):
            first = psutil.Process(self._child.pid)
            if others := first.children(recursive=True):
                return sum(member.memory_info().rss for member in (first, *others))
        return 0

    def wait(self) -> Usage:
        """Wait for the child's end, and set its `returncode`."""
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Usage(peak, usage.ru_minflt + usage.ru_majflt, usage.ru_stime, usage.ru_utime)
