"""Which lines hold a program's memory.

Every process that uses ndalloc imports this file, so it loads the rest only when that is needed.
"""

from __future__ import annotations

import os

from ndalloc import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ndalloc._profile.line import SortKey, Table


class profile:
    """Record which lines of your code hold memory and make NumPy arrays, inside a `with` block.

    It installs ndalloc for NumPy for the length of the block. It sees every thread, and the Python
    processes that the block starts. What an installed library allocates counts for the line that
    called it. `libraries` names the packages whose own lines to show instead; `True` is all.

    Print it for its tables, during the block or after. A process can run one profile at a time.
    """

    __slots__ = ("_own_packages", "_recording", "_report")

    def __init__(self, *, libraries: bool | str | Iterable[str] = False) -> None:
        self._own_packages: list[str] | None
        if isinstance(libraries, bool):
            self._own_packages = None if libraries else []
        else:
            self._own_packages = [libraries] if isinstance(libraries, str) else list(libraries)
        for name in self._own_packages or ():
            if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
                raise ValueError(f"a library is named as in an import, such as 'sklearn': {name!r}")
        self._recording: _native.Recording | None = None
        self._report: _native.Report | None = None

    def __enter__(self) -> profile:
        self._start(import_numpy=True)
        return self

    def _start(self, *, import_numpy: bool, outputs: Sequence[str] = ()) -> None:
        from ndalloc._profile import process

        if self._recording is not None or self._report is not None:
            raise RuntimeError("this profile has been used; call ndalloc.profile() for each `with`")
        if import_numpy:
            _native.profile_reach_numpy()
        self._recording = process.start(self._own_packages, outputs)

    def __exit__(self, *exception: object) -> None:
        from ndalloc._profile import process

        if self._recording is not None:
            self._report, self._recording = process.stop(self._recording), None
            self._explain(exception[1] if exception else None)

    def _explain(self, error: object) -> None:
        """Have a `MemoryError` name the lines that hold the most. Python shows that from 3.11."""
        if isinstance(error, MemoryError) and (note := self._read().holders()):
            error.__notes__ = [*getattr(error, "__notes__", ()), note]

    def _read(self) -> _native.Report:
        from ndalloc._profile import process

        if recording := self._recording:
            return recording.read(process.describe)
        if self._report is None:
            raise RuntimeError("this profile has not started; use `with ndalloc.profile() as p:`")
        return self._report

    def top(self, n: int | None = 10, by: SortKey = "allocated_bytes") -> Table:
        """Return the `n` lines with the most of the figure `by`, or all lines for `None`.

        For "process_bytes" and "estimated_bytes" those are the lines that held memory of any kind
        at the peak, and otherwise the lines that made NumPy arrays. The result is a list that
        prints as a table, and shows as one in a notebook.
        """
        report = self._read()
        from ndalloc._profile.line import Line, Table

        if not (n is None or hasattr(n, "__index__")):
            raise TypeError(f"expected a number of lines or None, not {n!r}; sort with by=")
        if n is not None and n < 0:
            raise ValueError(f"the number of lines cannot be negative: {n}")
        return Table((Line(**row) for row in report.top(str(by))[:n]), by)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained page to a path that ends in `.html`, or pprof to `.pb.gz`."""
        self._read().save(os.path.expanduser(os.fsdecode(path)))

    def __repr__(self) -> str:
        if self._recording is None and self._report is None:
            return "<ndalloc.profile, not started>"
        return self._read().text(None, None)

    def _repr_html_(self) -> str | None:
        if self._recording is None and self._report is None:
            return None
        return self._read().cell()
