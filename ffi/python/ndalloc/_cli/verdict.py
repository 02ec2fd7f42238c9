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


MEASURES = {
    "seconds": Measure("time", lambda x: f"{x:.3f} s", "faster", "slower"),
    "peak_bytes": Measure("peak memory", lambda x: f"{x / 2**20:,.1f} MiB", "smaller", "larger"),
    "page_faults": Measure("page faults", lambda x: f"{x:,.0f}", "fewer", "more"),
}


def compare(without: Sequence[Run], ours: Sequence[Run]) -> Results:
    """For each measure: both sides' figures, their ratio and the verdict."""
    results = {}
    for name in MEASURES:
        before, after = [run[name] for run in without], [run[name] for run in ours]
        # A sandbox may report no faults at all.
        ratio = median(after) / median(before) if median(before) and median(after) else 1.0
        if len(before) < FEWEST_RUNS:
            verdict = "unknown"
        elif max(ratio, 1 / ratio) < SMALLEST_RATIO or _chance(before, after) > FALSE_ALARMS:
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


def table(results: Results) -> str:
    rows = [("", "without ndalloc", "with ndalloc", "")]
    for name, measure in MEASURES.items():
        result = results[name]
        without, ours = (_cell(measure, result[side]) for side in ("without", "with"))
        words = {
            "better": f"{1 / result['ratio']:.2f}x {measure.better}",
            "worse": f"{result['ratio']:.2f}x {measure.worse}",
            "noise": "the difference is noise",
            "unknown": f"cannot tell from fewer than {FEWEST_RUNS} runs",
        }
        rows.append((measure.title, without, ours, words[result["verdict"]]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    runs = len(results["seconds"]["with"]["values"])
    return "\n".join([*lines, f"Median (least to most) of {runs} each way."])


def _summary(values: Sequence[float]) -> dict[str, Any]:
    return {"median": median(values), "min": min(values), "max": max(values), "values": values}


def _cell(measure: Measure, summary: dict[str, Any]) -> str:
    least, most = (measure.show(summary[end]).split()[0] for end in ("min", "max"))
    return f"{measure.show(summary['median'])} ({least} to {most})"


def _chance(these: Sequence[float], those: Sequence[float]) -> float:
    """How likely equal sides are to lie this far apart, by the Mann-Whitney test.

    It goes by rank, so one disturbed run cannot make or hide much of a difference.
    """
    pairs = len(these) * len(those)
    lead = sum((this > that) - (this < that) for this in these for that in those) / 2
    spread = math.sqrt(pairs * (len(these) + len(those) + 1) / 12)
    return 2 * NormalDist().cdf(-abs(lead) / spread)
