"""What is the same on every system."""

from typing import NamedTuple

# The name of an interpreter's file.
PYTHON = r"python[\d.]*t?"


class Usage(NamedTuple):
    """What a finished process and its descendants used."""

    # Of the largest one alone.
    peak_bytes: int
    page_faults: int
    kernel_seconds: float
    user_seconds: float


def start_of(file: str) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(4096)
    except OSError:
        return b""
