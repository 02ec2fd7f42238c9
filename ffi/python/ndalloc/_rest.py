"""The part of `ndalloc compare` that runs in the program's process: its memory at rest."""

import atexit
import os
import time

from ndalloc import _native

# With the default settings, memory goes back within two seconds of its last use.
SECONDS = 2.5
# A process this small has little to give back, and is not worth the wait.
SMALL = 64 << 20


def start(output: str) -> None:
    """Runs before the program."""
    process = os.getpid()

    # This runs after the program's threads and exit handlers, and before its globals are dropped.
    @atexit.register
    def finish() -> None:
        if os.getpid() != process:
            return
        if _resident() > SMALL:
            time.sleep(SECONDS)
        with open(output, "wb") as file:
            file.write(b"%d" % _resident())


def _resident() -> int:
    return _native.resident_bytes() or 0
