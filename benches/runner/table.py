"""Results as Markdown tables of medians."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median

from tabulate import tabulate

from .comparison import Comparison, Figure, Results, Role

# One workload's medians, by allocator.
Row = dict[str, float]


def medians(results: Results, key: str) -> dict[str, Row]:
    """The rows of one figure, by workload. An allocator that does not give it is left out."""
    return {
        case: {name: median(s[key] for s in each) for name, each in row.items() if key in each[0]}
        for case, row in results.items()
    }


def mean_row(rows: Sequence[Row]) -> Row:
    """The geometric means of those allocators that are in every row."""
    names = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: geometric_mean(row[name] for row in rows) for name in names}


def render(comparison: Comparison, results: Results) -> str:
    parts = [f"\n## {comparison.name} (median of {comparison.repeats})"]
    for figure in comparison.figures:
        if any(medians(results, figure.key).values()):
            parts += _Table(comparison, figure, results).parts()
    return "\n\n".join(parts)


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    alignment = ["left"] + ["right"] * (len(header) - 1)
    return str(tabulate(lines, header, "pipe", colalign=alignment, disable_numparse=True))


class _Table:
    """One figure of one comparison."""

    def __init__(self, comparison: Comparison, figure: Figure, results: Results) -> None:
        self.figure = figure
        self.rows = medians(results, figure.key)
        ran = [a for a in comparison.allocators if any(a.name in row for row in self.rows.values())]
        self.names = [a.name for a in ran]
        self.peers = [a.name for a in ran if a.role is Role.PEER]
        self.ours = [a.name for a in ran if a.role is Role.OURS] if figure.ratios else []
        self.groups: dict[str, list[str]] = {}
        for case in comparison.cases:
            if case.name in results:
                self.groups.setdefault(case.group, []).append(case.name)
        if len(self.groups) > 1:
            self.groups["all"] = list(results)
        self.means = {
            f"**{group}**": mean_row([self.rows[case] for case in cases])
            for group, cases in self.groups.items()
            if figure.ratios or figure.means
        }

    def parts(self) -> Iterator[str]:
        legend = ""
        if self.figure.ratios:
            kind = "speed, so more is better" if self.figure.speed else "size, so less is better"
            legend = f". Ratios are of {kind}; in brackets, to {self.names[0]}."
            legend += " Bold rows are geometric means."
        yield self.figure.title + legend
        yield self._by_workload()
        # With one other allocator, the table above has said it all.
        for ours in self.ours if self.peers and len(self.names) > 2 else ():
            yield self._summary(ours)

    def _ratio(self, value: float, other: float) -> float:
        return other / value if self.figure.speed else value / other

    def _against_best(self, row: Row, ours: str) -> float:
        return self._ratio(row[ours], min(row[peer] for peer in self.peers))

    def _cell(self, row: Row, name: str) -> str:
        if name not in row:
            return ""
        text = f"{row[name] / self.figure.unit:,.{self.figure.decimals}f}"
        base = self.names[0]
        if self.figure.ratios and name != base and base in row:
            text += f" ({self._ratio(row[name], row[base]):.2f})"
        return text

    def _by_workload(self) -> str:
        judged = self.ours if self.peers else []
        lines = [
            [label]
            + [self._cell(row, name) for name in self.names]
            + [f"{self._against_best(row, ours):.2f}" for ours in judged]
            for label, row in (self.rows | self.means).items()
        ]
        return _markdown(["", *self.names, *(f"{ours} to best peer" for ours in judged)], lines)

    def _summary(self, ours: str) -> str:
        """Our ratio to each other allocator, and to whichever peer is best on each workload."""
        others = [name for name in self.names if name != ours]
        worst = min if self.figure.speed else max
        lines = []
        for label, cases in zip(self.means, self.groups.values(), strict=True):
            mean = self.means[label]
            to_best = {case: self._against_best(self.rows[case], ours) for case in cases}
            case = worst(to_best, key=to_best.__getitem__)
            lines.append(
                [label]
                + [f"{self._ratio(mean[ours], mean[o]):.2f}" if o in mean else "" for o in others]
                + [f"{geometric_mean(to_best.values()):.2f}", f"{to_best[case]:.2f} ({case})"]
            )
        return _markdown([f"{ours} to", *others, "best on each", "at worst"], lines)
