"""Times two things in one process, in turns.

From one process to the next, times differ by more than a small gain or loss. Turns that last
milliseconds meet the same load on the machine.
"""

from collections.abc import Callable
from statistics import median


def take_turns(ours: Callable[[], float], other: Callable[[], float], n: int) -> dict[str, float]:
    """Each returns its seconds. The result has the median of each, and of ours over the other's."""
    rounds = [
        {side: side() for side in ((ours, other) if turn % 2 else (other, ours))}
        for turn in range(n)
    ]
    return {
        "ours": median(times[ours] for times in rounds),
        "other": median(times[other] for times in rounds),
        "ratio": median(times[ours] / times[other] for times in rounds),
    }
