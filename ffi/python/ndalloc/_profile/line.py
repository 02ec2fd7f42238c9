"""A profile's lines, as Python programs get them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ndalloc import _native

SortKey = Literal[
    "arrays",
    "allocated_bytes",
    "peak_bytes",
    "held_bytes",
    "temporary_bytes",
    "tiny_arrays",
    "process_bytes",
    "estimated_bytes",
    "live_bytes",
    "leaked_bytes",
]


@dataclass(frozen=True, kw_only=True)
class Line:
    """What one line of code allocated.

    `process_bytes` is the memory of any kind that it held at the peak, and `estimated_bytes` is the
    part of that which is an estimate. `live_bytes` is what it held at the end, and `leaked_bytes`
    is how much that had grown since the mark. The other figures are of NumPy's arrays, in the bytes
    that NumPy asked for. `advice` is what to try, or ''.
    """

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
    process_bytes: int
    estimated_bytes: int
    live_bytes: int
    leaked_bytes: int
    advice: str = field(repr=False)
    _place: str = field(repr=False, compare=False)
    _estimated_live: int = field(repr=False, compare=False)
    _estimated_leaked: int = field(repr=False, compare=False)
    _callers: list[tuple[int, str]] = field(repr=False, compare=False)


class Table(list[Line]):
    """Lines of a profile: a list that prints as a table, and shows as one in a notebook."""

    def __init__(self, lines: Iterable[Line] = (), by: SortKey | None = None) -> None:
        super().__init__(lines)
        self._by = by

    def __repr__(self) -> str:
        return _native.profile_table(self, self._by, html=False)

    def _repr_html_(self) -> str:
        return _native.profile_table(self, self._by, html=True)
