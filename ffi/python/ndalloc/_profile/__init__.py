"""Which lines allocate NumPy's arrays.

Every process that uses ndalloc imports this file, so it loads the rest only when that is needed.
"""

from __future__ import annotations

from ndalloc import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike

    from ndalloc._profile.report import Report, SortKey, Table


class profile:
    """Record, for each line of your code, the NumPy arrays made inside a `with` block.

    It installs ndalloc for the length of the block and sees every thread. An array made inside an
    installed library counts for the line that called it. `libraries` names the packages whose own
    lines to show instead; `True` is all of them.

    Print it for a table, during the block or after. A process can run one profile at a time.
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
        self._report: Report | None = None

    def __enter__(self) -> profile:
        self._start(install=True)
        return self

    def _start(self, *, install: bool) -> None:
        if self._recording is not None or self._report is not None:
            raise RuntimeError("this profile has been used; call ndalloc.profile() for each `with`")
        self._recording = _native.Recording(self._own_packages, install)

    def __exit__(self, *exception: object) -> None:
        if self._recording is not None:
            recorded = self._recording.stop()
            from ndalloc._profile.report import Report

            self._report, self._recording = Report(*recorded), None

    def _read(self) -> Report:
        from ndalloc._profile.report import Report

        if recording := self._recording:
            return Report(*recording.read())
        if self._report is None:
            raise RuntimeError("this profile has not started; use `with ndalloc.profile() as p:`")
        return self._report

    def top(self, n: int | None = 10, by: SortKey = "allocated_bytes") -> Table:
        """Return the `n` lines with the most of the figure `by`, or all lines for `None`.

        The result is a list that prints as a table, and shows as one in a notebook.
        """
        return self._read().top(n, by)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a self-contained page to a path that ends in `.html`, or pprof to `.pb.gz`."""
        from ndalloc._profile.files import save

        save(self._read(), path)

    def __repr__(self) -> str:
        if self._recording is None and self._report is None:
            return "<ndalloc.profile, not started>"
        return self._read().text()

    def _repr_html_(self) -> str | None:
        from ndalloc._profile.html import render

        if self._recording is None and self._report is None:
            return None
        report = self._read()
        return render("cell.html", report=report, lines=report.notable())
