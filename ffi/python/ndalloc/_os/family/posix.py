"""macOS and the BSDs, and what Linux shares with them."""

import os
import sys
from subprocess import Popen

from ndalloc._os.family.common import Usage, memory_of_family

assert sys.platform != "win32"


class Family:
    """A child process and its descendants."""

    def __init__(self, child: Popen[bytes]) -> None:
        self._child = child

    def held_together(self) -> int:
        """The memory that they hold now. 0 for one process, whose peak `wait()` gives exactly."""
        sizes = memory_of_family(self._child.pid).values()
        return sum(size.rss for size in sizes) if len(sizes) > 1 else 0

    def wait(self) -> Usage:
        """Wait for the child's end, and set its `returncode`."""
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Usage(peak, usage.ru_minflt + usage.ru_majflt, usage.ru_stime, usage.ru_utime)
