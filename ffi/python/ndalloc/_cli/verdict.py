"""What the runs of `ndalloc compare` show, and whether it is more than noise."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, median
from typing import Any, NamedTuple

Run = dict[str, float]
Results = dict[str, dict[str, Any]]

# How often chance alone may pass for a difference.
FALSE_ALARMS = 0.01
# With fewer, chance alone parts the two sides completely more often than that.
FEWEST_RUNS = 5
# A smaller difference can be steady, yet come from no more than where things lie in memory.
SMALLEST_RATIO = 1.02


class Measure(NamedTuple):
    title: str
    show: Callable[[float], str]
    better: str
    worse: str


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


MEASURES = {
    "seconds": Measure("time", lambda x: f"{x:.3f} s", "faster", "slower"),
    "total_peak_bytes": Measure("peak memory", mebibytes, "smaller", "larger"),
    "peak_bytes": Measure("largest process", mebibytes, "smaller", "larger"),
    "page_faults": Measure("page faults", lambda x: f"{x:,.0f}", "fewer", "more"),
}

SIDES = {"without": "without ndalloc", "with": "with ndalloc", "malloc": "with --malloc"}


def compare(without: Sequence[Run], ours: Sequence[Run], *, stopped_early: bool = False) -> Results:
    """For each measure: both sides' figures, their ratio and the verdict."""
    results = {}
    for name in MEASURES:
        before, after = [run[name] for run in without], [run[name] for run in ours]
        # A sandbox may report no faults at all.
        ratio = median(after) / median(before) if median(before) and median(after) else 1.0
        is_enough = len(before) >= FEWEST_RUNS
        is_real = _chance(before, after) <= FALSE_ALARMS if is_enough else lie_apart(before, after)
        if not (is_enough or stopped_early):
            verdict = "unknown"
        elif max(ratio, 1 / ratio) < SMALLEST_RATIO or not is_real:
            verdict = "noise"
        else:
            verdict = "better" if ratio < 1 else "worse"
        results[name] = {
            "without": _summary(before),
            "with": _summary(after),
            "ratio": ratio,
            "verdict": verdict,
        }
    return results


def lie_apart(these: Sequence[float], those: Sequence[float]) -> bool:
    """Whether the gap between two sides is wider than either side's own spread."""
    gap = max(min(these) - max(those), min(those) - max(these))
    return gap > max(max(these) - min(these), max(those) - min(those))


def table(*sides: Results, rest: Sequence[int | None] = ()) -> str:
    """A column for the runs without ndalloc, and two for each of `sides`."""
    stock, *ours = list(SIDES.values())[: 1 + len(sides)]
    rows = [["", stock, *(cell for title in ours for cell in (title, ""))]]
    is_one_process = all(side["peak_bytes"] == side["total_peak_bytes"] for side in sides)
    for name, measure in MEASURES.items():
        if name == "peak_bytes" and is_one_process:
            continue
        rows.append([measure.title, _cell(measure, sides[0][name]["without"])])
        for side in sides:
            rows[-1] += _cell(measure, side[name]["with"]), _words(measure, side[name])
    if any(rest):
        stock, *ours = (mebibytes(size) if size else "" for size in rest)
        rows.append(["at rest", stock, *(cell for size in ours for cell in (size, ""))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    runs = len(sides[0]["seconds"]["with"]["values"])
    return "\n".join([*lines, f"Median of {runs} each way, +- half the range."])


def _words(measure: Measure, result: dict[str, Any]) -> str:
    return {
        "better": f"{1 / result['ratio']:.2f}x {measure.better}",
        "worse": f"{result['ratio']:.2f}x {measure.worse}",
        "noise": "within noise",
        "unknown": f"fewer than {FEWEST_RUNS} runs",
    }[result["verdict"]]


def _summary(values: Sequence[float]) -> dict[str, Any]:
    return {"median": median(values), "min": min(values), "max": max(values), "values": values}


def _cell(measure: Measure, summary: dict[str, Any]) -> str:
    spread = (summary["max"] - summary["min"]) / 2 / (summary["median"] or 1)
    return f"{measure.show(summary['median'])} +-{spread:.0%}"


def _chance(these: Sequence[float], those: Sequence[float]) -> float:
    """How likely equal sides are to lie this far apart, by the Mann-Whitney test.

    It goes by rank, so one disturbed run cannot make or hide much of a difference.
    """
    pairs = len(these) * len(those)
    lead = sum((this > that) - (this < that) for this in these for that in those) / 2
    spread = math.sqrt(pairs * (len(these) + len(those) + 1) / 12)
    return 2 * NormalDist().cdf(-abs(lead) / spread)
