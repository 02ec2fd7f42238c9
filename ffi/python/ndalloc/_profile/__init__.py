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
    """Record which lines of your code hold memory and make NumPy arrays.

    Use it in a `with` block, or call `start()` and `stop()`. Meanwhile it installs ndalloc for
    NumPy, and sees every thread and every new Python process. What an installed library allocates
    counts for the line that called it. `libraries` names the packages whose own lines to show
    instead; `True` is all.

    Print it for its table, while it runs or after.
    """

    __slots__ = ("_own_packages", "_report", "_running")

    def __init__(self, *, libraries: bool | str | Iterable[str] = False) -> None:
        self._own_packages: list[str] | None
        if isinstance(libraries, bool):
            self._own_packages = None if libraries else []
        else:
            self._own_packages = [libraries] if isinstance(libraries, str) else list(libraries)
        for name in self._own_packages or ():
            if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
                raise ValueError(f"a library is named as in an import, such as 'sklearn': {name!r}")
        self._running: _native.Profile | None = None
        self._report: _native.Report | None = None

    def start(self) -> profile:
        """Begin to record. Any thread may then mark, read and stop the profile."""
        self._start(import_numpy=True)
        return self

    def __enter__(self) -> profile:
        return self.start()

    def _start(self, *, import_numpy: bool, outputs: Sequence[str] = ()) -> None:
        from ndalloc._profile import process

        if self._running is not None or self._report is not None:
            raise RuntimeError("this profile has been used; call ndalloc.profile() for a new one")
        if import_numpy:
            _native.profile_reach_numpy()
        self._running = process.start(self._own_packages, outputs)

    def mark(self) -> None:
        """Count `leaked_bytes` from now, in place of the start or an earlier mark."""
        if self._running is None:
            raise RuntimeError("only a running profile can be marked")
        self._running.mark()

    def stop(self) -> None:
        """End the profile, and keep its report. It does nothing if the profile is not running."""
        from ndalloc._profile import process

        if running := self._running:
            report = process.stop(running)
            self._report, self._running = self._report or report, None

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._explain(exception[1] if exception else None)

    def _explain(self, error: object) -> None:
        """Have a `MemoryError` name the lines that hold the most. Python shows that from 3.11."""
        if isinstance(error, MemoryError) and (note := self._read().holders()):
            error.__notes__ = [*getattr(error, "__notes__", ()), note]

    def _read(self) -> _native.Report:
        from ndalloc._profile import process

        if running := self._running:
            return running.read(process.describe)
        if self._report is None:
            raise RuntimeError("this profile has not started; call start(), or use it in a `with`")
        return self._report

    @property
    def peak_bytes(self) -> int:
        """By how much the memory in use had grown at the peak, in all its processes together."""
        return self._read().peak_bytes

    def top(self, n: int | None = 10, by: SortKey | None = None) -> Table:
        """Return the `n` lines that held the most memory, or all lines for `None`.

        `by` names another figure to sort by, such as "leaked_bytes". The result is a list that
        prints as a table, and shows as one in a notebook.
        """
        report = self._read()
        from ndalloc._profile.line import Line, Table

        if not (n is None or hasattr(n, "__index__")):
            raise TypeError(f"expected a number of lines or None, not {n!r}; sort with by=")
        if n is not None and n < 0:
            raise ValueError(f"the number of lines cannot be negative: {n}")
        return Table((Line(**row) for row in report.top(None if by is None else str(by))[:n]), by)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained page to a path that ends in `.html`, or pprof to `.pb.gz`.

        `{pid}` in the file's name stands for the id of this process.
        """
        self._read().save(os.path.expanduser(os.fsdecode(path)))

    def __repr__(self) -> str:
        if self._running is None and self._report is None:
            return "<ndalloc.profile, not started>"
        return self._read().text(None, None)

    def _repr_html_(self) -> str | None:
        if self._running is None and self._report is None:
            return None
        return self._read().cell()
