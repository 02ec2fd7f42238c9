"""A profile as HTML and as pprof."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ndalloc import _native
from ndalloc._profile.line import COLUMNS, place, printable
from ndalloc._profile.report import Report

# The chart's areas from below, in colours that stay apart in colour-blind sight.
AREAS = {
    "rest of the process": (176, 180, 186),
    "live": (0, 114, 178),
    "cached": (230, 159, 0),
}

# The first three have the names that tools know from Go's heap profiles.
PPROF_COLUMNS = {
    "arrays": ("alloc_objects", "count"),
    "allocated_bytes": ("alloc_space", "bytes"),
    "held_bytes": ("inuse_space", "bytes"),
    "peak_bytes": ("peak_space", "bytes"),
    "temporary_bytes": ("temporary_space", "bytes"),
    "tiny_arrays": ("tiny_objects", "count"),
}


def render(template: str, *, report: Report | None, **values: object) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"place": place, "printable": printable}
    chart = report and _native.profile_chart(report.samples, list(AREAS.values()))
    return templates.get_template(template).render(
        report=report, chart=chart, areas=AREAS, columns=COLUMNS, **values
    )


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
