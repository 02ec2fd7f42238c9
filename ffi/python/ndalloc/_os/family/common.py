"""What is the same on every system."""

from contextlib import suppress
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """What a finished process and its descendants used."""

    # Of the largest one alone.
    peak_bytes: int
    page_faults: int
    kernel_seconds: float
    user_seconds: float


def memory_of_family(process: int) -> dict[int, Any]:
    """psutil's `memory_info()` of a process and of its descendants, by process ID.

    It is empty if one of them ends meanwhile.
    """
    import psutil

    with suppress(psutil.Error):
        first = psutil.Process(process)
        return {each.pid: each.memory_info() for each in (first, *first.children(recursive=True))}
    return {}
