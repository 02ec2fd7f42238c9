"""Linux, macOS and the BSDs."""

from __future__ import annotations

import os
import sys

from ndalloc._os.common import PYTHON, start_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

assert sys.platform != "win32"

# ELF, and Mach-O for one processor or several.
_EXECUTABLES = b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"


def become(command: list[str], variables: Mapping[str, str], *, is_python: bool) -> NoReturn:
    """Replace this process with the program, which so runs exactly as it would by itself."""
    if not is_python:
        import signal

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
    import re

    # A path that is long or has spaces stands on the second line, which is for `sh`.
    pattern = rf"""#!\s*(/\S*/{PYTHON})\s|#!/bin/sh\n'''exec' ["']?(/.*?/{PYTHON})["' ]"""
    found = re.match(pattern, os.fsdecode(start_of(command)))
    return found and (found[1] or found[2])
