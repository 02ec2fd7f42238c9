"""What `ndalloc profile` and memray cost on whole jobs, and how much of their memory they explain.

The cost is a job's best time with the profiler over its best without. Ours includes saving a page,
and is held against `ndalloc run`, so that the faster allocator hides none of it. memray is held
against `python`, and its report is not counted.

The share is what a profiler puts on the job's own lines at the peak, over the process's growth:
the most that was resident in that run, by the kernel's count, less the same for an empty program.
"""

import argparse
import re
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import memray
from runner.comparison import warm_huge_pages
from runner.jobs import JOBS
from runner.shell import SCRATCH, execute, machine
from tabulate import tabulate

PAGE, CAPTURE, EMPTY = (SCRATCH / name for name in ("profile.html", "memray.bin", "empty.py"))
# What comes between `python` and the job: without each profiler, and with it.
LAUNCHERS = {
    "ndalloc": (["-m", "ndalloc", "run"], ["-m", "ndalloc", "profile", "-o", str(PAGE)]),
    "memray": ([], ["-m", "memray", "run", "--quiet", "--force", "-o", str(CAPTURE)]),
}


def run(launcher: list[str], job: Path) -> tuple[float, int]:
    """The seconds that it took, and the most bytes that were resident."""
    # As many as the largest job needs.
    warm_huge_pages(512)
    start = time.perf_counter()
    done = execute(
        "time", "--format=%M", sys.executable, *launcher, job, env={"PYTHONHASHSEED": "0"}
    )
    return time.perf_counter() - start, int(done.stderr.splitlines()[-1]) * 1024


def cost(profiler: str, job: Path, rounds: int) -> float:
    seconds = [], []
    for turn in range(rounds):
        for which in (1, 0) if turn % 2 else (0, 1):
            seconds[which].append(run(LAUNCHERS[profiler][which], job)[0])
    print(job.stem, profiler, [f"{min(each):.2f} s" for each in seconds], file=sys.stderr)
    return min(seconds[1]) / min(seconds[0])


def on_own_lines(profiler: str, job: Path) -> int:
    """From the output of the run that has just ended."""
    if profiler == "ndalloc":
        table = PAGE.read_text().partition('<table class="process">')[2].partition("</table>")[0]
        rows = re.findall(r'class="place" title="(.*?)".*?data-value="(\d+)"', table, re.DOTALL)
        return sum(int(size) for file, size in rows if Path(file) == job)
    records = memray.FileReader(CAPTURE).get_high_watermark_allocation_records(merge_threads=True)
    return sum(
        record.size
        for record in records
        if any(Path(file).name == job.name for _, file, _ in record.stack_trace())
    )


def share(profiler: str, job: Path, _rounds: int) -> float:
    launcher = LAUNCHERS[profiler][1]
    empty = run(launcher, EMPTY)[1]
    growth = run(launcher, job)[1] - empty
    return on_own_lines(profiler, job) / growth


def main() -> None:
    jobs, figures = sorted(job.stem for job in JOBS.glob("*.py")), {"cost": cost, "share": share}
    parser = argparse.ArgumentParser(prog="benches/profile jobs", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("-p", "--profilers", nargs="+", choices=LAUNCHERS, default=LAUNCHERS)
    parser.add_argument("-f", "--figures", nargs="+", choices=figures, default=figures)
    parser.add_argument("-r", "--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    options = parser.parse_args()

    SCRATCH.mkdir(parents=True, exist_ok=True)
    EMPTY.touch()
    columns = [(figure, profiler) for figure in options.figures for profiler in options.profilers]
    rows = {
        name: [
            figures[figure](each, JOBS / f"{name}.py", options.rounds) for figure, each in columns
        ]
        for name in options.workloads
    }
    rows["**geometric mean**"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    titles = [f"{figure}, {profiler}" for figure, profiler in columns]
    table = [[name, *row] for name, row in rows.items()]
    print(f"{machine()}\n\n{tabulate(table, ['', *titles], 'pipe', floatfmt='.2f')}")


if __name__ == "__main__":
    main()
