"""What ndalloc's profile, memray and tracemalloc cost, and how much of a job's memory they explain.

Ours is held against ndalloc without a profile, so that the faster allocator hides none of its cost.
The others run on the stock allocators, as their users would run them. On whole jobs, our time
includes saving a page, and memray's leaves out its report.
"""

import re
import sys
from functools import cache
from pathlib import Path

from . import arrays, jobs
from .comparison import TIME, Allocator, Case, Comparison, Figure, Options, Role, Sample, shared
from .shell import ROOT, SCRATCH, execute, listed, prepare, reported, timed

PROFILE, MEMRAY = Allocator("ndalloc-profile", Role.OURS), Allocator("memray", Role.REFERENCE)
IN_PROCESS = [PROFILE, MEMRAY, *(Allocator(f"tracemalloc-{n}", Role.REFERENCE) for n in (1, 25))]
COST = Figure("ratio", "Time with the profiler, over time without", 1, 2, means=True)
# The growth is the most that was resident, by the kernel's count, less that of an empty program.
SHARE = Figure("share", "On the job's own lines at the peak, over the process's growth", 1, 2)

PAGE, CAPTURE, EMPTY = (SCRATCH / name for name in ("profile.html", "memray.bin", "empty.py"))
RUN, STOCK = Allocator("ndalloc", Role.REFERENCE), Allocator("system", Role.REFERENCE)
# What comes between `python` and the job.
LAUNCHERS: dict[str, list[str | Path]] = {
    PROFILE.name: ["-m", "ndalloc", "profile", "-o", PAGE],
    MEMRAY.name: ["-m", "memray", "run", "--quiet", "--force", "-o", CAPTURE],
}
SMALL = sys.executable, "-m", "small"
WALK_THROUGH = Case("discriminant", "walk-through")


def build(options: Options) -> None:
    arrays.install_package("--compile-bytecode", "memray", *arrays.LIBRARIES)
    if any(map(options.wants_case, jobs.CASES)):
        jobs.build_python("memray")
        prepare("install", "-D", "/dev/null", EMPTY)


@cache
def _empty_peak(profiler: str) -> int:
    return int(timed(jobs.PYTHON, *LAUNCHERS[profiler], EMPTY, env={})["peak"])


def _on_own_lines(profiler: Allocator, job: Path) -> int:
    """From the output of the run that has just ended."""
    if profiler is PROFILE:
        table = PAGE.read_text().partition('<table class="lines">')[2].partition("</table>")[0]
        rows = re.findall(r'class="place" title="(.*?)".*?data-value="(\d+)"', table, re.DOTALL)
        return sum(int(size) for file, size in rows if Path(file) == job)
    import memray  # Only `build` installs it.

    records = memray.FileReader(CAPTURE).get_high_watermark_allocation_records(merge_threads=True)
    return sum(
        record.size
        for record in records
        if any(Path(file).name == job.name for _, file, _ in record.stack_trace())
    )


def _whole_job(case: Case, allocator: Allocator) -> Sample:
    if allocator.name not in LAUNCHERS:
        return {"time": jobs.measure(case, allocator)["time"]}
    job, empty = jobs.JOBS / f"{case.name}.py", _empty_peak(allocator.name)
    sample = timed(jobs.PYTHON, *LAUNCHERS[allocator.name], job, env={})
    share = _on_own_lines(allocator, job) / (sample["peak"] - empty)
    return {"time": sample["time"], "share": share}


def _small_program(case: Case, allocator: Allocator) -> Sample:
    launcher = (LAUNCHERS | jobs.LAUNCHERS).get(allocator.name, [])
    command = sys.executable, *launcher, "-m", "small", case.name
    return reported(*command, env=arrays.ONE_THREAD)[case.name]


def _walk_through(_case: Case, version: Allocator) -> Sample:
    script = ROOT / "benches/profile_discriminant.py"
    words = execute(sys.executable, script, version.name, env=arrays.ONE_THREAD).stdout.split()
    return {"time": float(words[-2]), "result": words[0]}


def comparisons(options: Options) -> list[Comparison]:
    groups = "real", "expressions"
    cases = [Case(name, group) for group, name in listed(*arrays.WORKLOADS) if group in groups]

    def in_process(_case: Case, profiler: Allocator) -> dict[tuple[str, str], Sample]:
        names = [case.name for case in cases if options.wants_case(case)]
        command = sys.executable, "-m", "profilers", profiler.name, *names
        samples = reported(*command, env=arrays.ONE_THREAD)
        return {(name, profiler.name): sample for name, sample in samples.items()}

    plain = [Case(name, "small") for group, name in listed(*SMALL) if group == "plain"]
    versions = [Allocator(name, Role.REFERENCE) for name in ("before", "after")]
    return [
        Comparison("Profilers", cases, IN_PROCESS, shared(in_process), [COST], repeats=1),
        Comparison("Jobs under our profile", jobs.CASES, [RUN, PROFILE], _whole_job, [TIME, SHARE]),
        Comparison("Jobs under memray", jobs.CASES, [STOCK, MEMRAY], _whole_job, [TIME, SHARE]),
        Comparison("Small programs", plain, [STOCK, RUN, PROFILE, MEMRAY], _small_program, [TIME]),
        Comparison("The walk-through", [WALK_THROUGH], versions, _walk_through, [TIME], repeats=9),
    ]
