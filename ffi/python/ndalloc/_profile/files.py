"""A profile as HTML and as pprof."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ndalloc import _native
from ndalloc._profile.html import render
from ndalloc._profile.line import printable
from ndalloc._profile.report import Report

# The first three have the names that tools know from Go's heap profiles.
PPROF_COLUMNS = {
    "arrays": ("alloc_objects", "count"),
    "allocated_bytes": ("alloc_space", "bytes"),
    "held_bytes": ("inuse_space", "bytes"),
    "peak_bytes": ("peak_space", "bytes"),
    "temporary_bytes": ("temporary_space", "bytes"),
    "tiny_arrays": ("tiny_objects", "count"),
}


def _page(report: Report) -> bytes:
    lines = report.top(None, "allocated_bytes")
    program = Path(sys.argv[0]).name if sys.argv and not sys.argv[0].startswith("-") else ""
    return render("page.html", report=report, lines=lines, program=program).encode()


def _pprof(report: Report) -> bytes:
    rows = [
        (
            line.file.encode(errors="backslashreplace").decode(),
            line.number,
            # pprof would take `<module>` for a C++ template's arguments, and drop it.
            printable(line.function or line.file).replace("<", "[").replace(">", "]"),
            [getattr(line, figure) for figure in PPROF_COLUMNS],
        )
        for line in report.lines
    ]
    return _native.profile_pprof(list(PPROF_COLUMNS.values()), "alloc_space", rows)


def writer_for(path: str | os.PathLike[str]) -> Callable[[Report], bytes]:
    name = os.fsdecode(path)
    if name.lower().endswith(".html"):
        return _page
    if name.lower().endswith(".pb.gz"):
        return _pprof
    raise ValueError(f"{name!r} must end in .html for a page, or in .pb.gz for pprof")


def save(report: Report, path: str | os.PathLike[str]) -> None:
    Path(path).expanduser().write_bytes(writer_for(path)(report))
