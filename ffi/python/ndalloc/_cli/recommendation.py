"""What to do about the runs of `ndalloc compare`, and whether more of them could change that."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import median
from typing import NamedTuple

from ndalloc._cli import verdict
from ndalloc._cli.verdict import Run

# By side: "without", "with" and perhaps "malloc".
Runs = Mapping[str, Sequence[Run]]

# A smaller gain in speed is not worth another dependency, or `--malloc` over plain `run`.
WORTHWHILE = 1.05
# Likewise for memory, which must also change by this many bytes: any library costs a few MiB.
WORTHWHILE_MEMORY = 1.2
WORTHWHILE_BYTES = 32 << 20


class Recommendation(NamedTuple):
    # None if there were too few runs to tell.
    side: str | None
    reason: str


def is_clear(runs: Runs) -> bool:
    """Whether for each two sides, every run agrees on whether the later side is worthwhile."""
    times = [[run["seconds"] for run in side] for side in runs.values()]
    for before, after in combinations(times, 2):
        surely_not = max(before) / min(after) < WORTHWHILE
        surely = min(before) / max(after) >= WORTHWHILE and verdict.lie_apart(before, after)
        if not (surely or surely_not):
            return False
    return True


def recommend(runs: Runs, rest: Mapping[str, int | None], *, clear: bool) -> Recommendation:
    def against(base: str, side: str, measure: str = "seconds") -> tuple[float, str]:
        result = verdict.compare(runs[base], runs[side], stopped_early=clear)[measure]
        return result["ratio"], result["verdict"]

    best = "without"
    ours = [side for side in runs if side != "without"]
    for side in ours:
        ratio, judged = against(best, side)
        if judged == "better" and 1 / ratio >= WORTHWHILE:
            best = side
    peaks = {side: median(run["total_peak_bytes"] for run in runs[side]) for side in runs}
    if best != "without":
        reason = f"it is {1 / against('without', best)[0]:.2f}x as fast"
        if _is_much_less(peaks["without"], peaks[best]):
            reason += f", though its peak memory is {peaks[best] / peaks['without']:.2f}x as large"
        return Recommendation(best, reason)

    share = median(run["kernel_share"] for run in runs["without"])
    faults = f"page faults take at most {max(share, 0.01):.0%} of this job"
    is_small = share < 1 - 1 / WORTHWHILE
    if against("without", "with")[1] == "unknown":
        too_few = f"use --runs {verdict.FEWEST_RUNS} or more, or leave it out"
        return Recommendation(None, f"{faults}; {too_few}")
    for side in ours:
        if against("without", side)[1] == "worse":
            continue
        for when, sizes in ("at its peak", peaks), ("at rest", rest):
            before, after = sizes["without"], sizes[side]
            if before and after and _is_much_less(after, before):
                saved = verdict.mebibytes(before - after)
                return Recommendation(side, f"it is as fast, and holds {saved} less {when}")
    if is_small:
        return Recommendation("without", f"{faults}, so no allocator will speed it up much")
    speed = 1 / min(against("without", side)[0] for side in ours)
    if speed >= WORTHWHILE:
        noisy = f"ndalloc seems {speed:.2f}x as fast, but the runs vary as much; use more --runs"
        return Recommendation(None, noisy)
    return Recommendation(
        "without",
        f"{faults}, but ndalloc saves too little of that; "
        "ndalloc.reach() tells which libraries it does not serve",
    )


def _is_much_less(these: float, those: float) -> bool:
    return those >= max(these * WORTHWHILE_MEMORY, these + WORTHWHILE_BYTES)
