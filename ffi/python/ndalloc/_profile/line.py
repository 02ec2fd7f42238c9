"""One line's figures, and how they read."""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import PurePath

# Advice on less than this would not repay the edit.
LEAST_TEMPORARY_BYTES = 1 << 20
LEAST_TINY_ARRAYS = 1000

ON_OWN_TEMPORARIES = "reuse an array with out=, or work in place (a += b)"
ON_LIBRARY_TEMPORARIES = "call the library less often, or let it work in place (out=, copy=False)"
ON_TINY_ARRAYS = "where calls cost more than data: batch the calls into one on a larger array"


@dataclass(frozen=True, kw_only=True)
class Line:
    """What one line of code allocated. Sizes are the bytes that NumPy asked for."""

    file: str
    number: int
    function: str
    source: str
    arrays: int
    allocated_bytes: int
    peak_bytes: int
    held_bytes: int
    temporary_bytes: int
    tiny_arrays: int
    _library_temporary_bytes: int = field(repr=False)

    @property
    def advice(self) -> str:
        """What to try, if the line makes mostly temporaries or mostly tiny arrays; or ''."""
        temporary = self.temporary_bytes
        if temporary >= max(LEAST_TEMPORARY_BYTES, self.allocated_bytes / 2):
            in_library = self._library_temporary_bytes > temporary / 2
            cure = ON_LIBRARY_TEMPORARIES if in_library else ON_OWN_TEMPORARIES
            return f"{size(temporary)} of short-lived temporaries: {cure}"
        # `big * 2` makes a tiny array of the 2, and is no case for batching.
        if self.tiny_arrays >= max(LEAST_TINY_ARRAYS, 0.9 * self.arrays):
            return f"{self.tiny_arrays:,} tiny arrays, {ON_TINY_ARRAYS}"
        return ""


@dataclass(frozen=True)
class Column:
    figure: str
    title: str
    meaning: str

    def value(self, line: Line) -> int:
        value: int = getattr(line, self.figure)
        return value

    def text(self, line: Line) -> str:
        if not (value := self.value(line)):
            return "-"
        return size(value) if self.figure.endswith("_bytes") else f"{value:,}"


COLUMNS = (
    Column("arrays", "arrays", "Arrays made"),
    Column("allocated_bytes", "allocated", "Their bytes, added up"),
    Column("peak_bytes", "at peak", "Bytes held when all lines together held the most"),
    Column("held_bytes", "at end", "Bytes still held at the end"),
    Column("temporary_bytes", "temporary", "Bytes of arrays that were freed almost at once"),
    Column("tiny_arrays", "tiny", "Arrays of less than 1 KiB"),
)


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if amount < 1023.95 or unit == "PiB":
            break
        amount /= 1024
    return f"{amount} B" if unit == "B" else f"{amount:.1f} {unit}"


def printable(text: str) -> str:
    """With control characters and undecodable bytes spelled out, so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def place(line: Line) -> str:
    """A short name for the line, such as `model/fit.py:12`."""
    name = _cell_name(line.file) or _short_path(line.file)
    return printable(f"{name}:{line.number}" if line.number else name)


def _cell_name(file: str) -> str | None:
    """IPython runs a cell under a made-up file name."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    # IPython 7, which Colab has, cannot tell the cell from that name.
    label = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    return label[1] if label else None


def _short_path(file: str) -> str:
    if installed := re.fullmatch(".*/(?:site|dist)-packages/(.+)", file):
        return installed[1]
    try:
        return str(PurePath(file).relative_to(os.getcwd()))
    except (ValueError, FileNotFoundError):
        return str(PurePath(*PurePath(file).parts[-2:]))
