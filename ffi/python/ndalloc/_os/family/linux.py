"""Linux, which can tell what processes share."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from ndalloc._os.family import posix

assert sys.platform == "linux"


class Family(posix.Family):
    def held_together(self) -> int:
        family = [self._child.pid]
        for member in family:
            # A process or a thread can end at any moment.
            with suppress(OSError):
                for thread in Path(f"/proc/{member}/task").iterdir():
                    family += map(int, (thread / "children").read_bytes().split())
        return sum(map(_share_of_memory, family)) if len(family) > 1 else 0


def _share_of_memory(process: int) -> int:
    """Its PSS, in which a page that several processes share is divided among them."""
    try:
        found = re.search(rb"\nPss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_bytes())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0
