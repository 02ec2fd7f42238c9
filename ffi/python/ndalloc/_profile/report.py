"""What a profile recorded, and its tables."""

import linecache
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, SupportsIndex, get_args

from ndalloc._profile.html import render
from ndalloc._profile.line import COLUMNS, Line, place, printable, size

SortKey = Literal[
    "arrays", "allocated_bytes", "peak_bytes", "held_bytes", "temporary_bytes", "tiny_arrays"
]

SOURCE_WIDTH = 60


class Table(list[Line]):
    """Lines of a profile: a list that prints as a table, and shows as one in a notebook."""

    def __repr__(self) -> str:
        from tabulate import tabulate

        if not self:
            return "No NumPy arrays were made."
        table = tabulate(
            [
                [place(line), *(column.text(line) for column in COLUMNS), _shortened(line.source)]
                for line in self
            ],
            headers=["line", *(column.title for column in COLUMNS), "source"],
            colalign=["left", *("right" for _ in COLUMNS), "left"],
            disable_numparse=True,
        )
        advice = "".join(f"\n{place(line)}: {line.advice}" for line in self if line.advice)
        return f"{table}\n{advice}" if advice else table

    def _repr_html_(self) -> str:
        return render("cell.html", report=None, lines=self)


def _shortened(source: str) -> str:
    source = printable(source)
    return source if len(source) <= SOURCE_WIDTH else source[: SOURCE_WIDTH - 3] + "..."


class Report:
    """It reads the source lines at once, as the files may change later."""

    def __init__(
        self,
        rows: Sequence[tuple[str, int, str, dict[str, int]]],
        samples: Sequence[dict[str, float]],
    ) -> None:
        for file in {row[0] for row in rows}:
            linecache.checkcache(file)
        self.lines = [
            Line(
                file=file,
                number=number,
                function=function,
                source=linecache.getline(file, number).strip(),
                _library_temporary_bytes=figures.pop("library_temporary_bytes"),
                **figures,
            )
            for file, number, function, figures in rows
        ]
        self.samples = samples

    def top(self, n: int | None, by: SortKey) -> Table:
        if by not in get_args(SortKey):
            raise ValueError(f"cannot sort by {by!r}; use one of {', '.join(get_args(SortKey))}")
        if not (n is None or isinstance(n, SupportsIndex)):
            raise TypeError(f"expected a number of lines or None, not {n!r}; sort with by=")
        if n is not None and n < 0:
            raise ValueError(f"the number of lines cannot be negative: {n}")
        return Table(sorted(self.lines, key=attrgetter(by, "allocated_bytes"), reverse=True)[:n])

    def notable(self, n: int = 10) -> Table:
        """The `n` lines that allocated most, and any that has a tenth of another figure's total.

        By bytes alone, a leak or a million tiny arrays could be far down the list.
        """
        tenths = {column: self.total(column.figure) / 10 for column in COLUMNS}
        return Table(
            line
            for rank, line in enumerate(self.top(None, "allocated_bytes"))
            if rank < n or any(column.value(line) > tenth for column, tenth in tenths.items())
        )

    def total(self, figure: str) -> int:
        return sum(getattr(line, figure) for line in self.lines)

    def summary(self) -> str:
        seconds = self.samples[-1]["seconds"] if self.samples else 0
        arrays = self.total("arrays")
        return (
            f"{arrays:,} array{'s' * (arrays != 1)} and {size(self.total('allocated_bytes'))} "
            f"in {seconds:.2f} s; {size(self.total('peak_bytes'))} held at the peak, "
            f"{size(self.total('held_bytes'))} at the end"
        )

    def text(self, table: Table | None = None) -> str:
        table = self.notable() if table is None else table
        if not self.lines:
            return repr(table)
        shown = f" ({len(table)} of {len(self.lines):,} lines)" * (len(table) < len(self.lines))
        return f"{self.summary()}{shown}\n\n{table}"
