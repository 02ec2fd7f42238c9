"""How much memory another process has resident, and how much the kernel holds for it.

When a process gives back part of a huge page, its RSS falls at once. But the kernel keeps the whole
page, and charges the container for it, until something splits the page. So *held* is RSS, plus the
unmapped parts of huge pages that the process still maps in part, plus its page tables.

It is read from /proc/PID/pagemap and /proc/kpageflags. That changes nothing, and other processes do
not disturb it. It needs root, to see page frames, and Linux 6.7, to skip empty address space. Huge
pages of the smaller sizes (mTHP), which are off by default, are counted only where mapped.
"""

import fcntl
import json
import mmap
import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .comparison import Sample
from .shell import ROOT, BenchError

PAGE = mmap.PAGESIZE
# A huge page replaces one page of 8-byte page table entries.
PAGES_IN_HUGE_PAGE = PAGE // 8
# From <linux/fs.h> and <linux/kernel-page-flags.h>.
PAGEMAP_SCAN = 0xC0606610
IS_FILE, IS_PRESENT, IS_ZERO_PAGE, IS_HUGE = 1 << 2, 1 << 3, 1 << 5, 1 << 6
FRAME_MASK, ENTRY_PRESENT = (1 << 55) - 1, 1 << 63
HUGE_PAGE_TAIL = 1 << 16 | 1 << 22
SAMPLE_SECONDS = 0.1


class Footprint(NamedTuple):
    resident: int
    held: int


def _small_page_ranges(pid: int, pagemap: int) -> Iterator[tuple[int, int]]:
    """The addresses of private memory that is present, and mapped page by page."""
    ends = re.findall(r"^\w+-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)
    start, end = 0, int(ends[-1], 16) if ends else 0
    found = np.empty((4096, 3), np.uint64)
    unwanted = IS_FILE | IS_ZERO_PAGE | IS_HUGE
    while start < end:
        # A `struct pm_scan_arg`. The kernel puts where it stopped in the fifth field.
        where = [96, 0, start, end, 0, found.ctypes.data, len(found), 0]
        scan = np.array([*where, unwanted, unwanted | IS_PRESENT, 0, IS_PRESENT], np.uint64)
        count = fcntl.ioctl(pagemap, PAGEMAP_SCAN, scan)
        yield from found[:count, :2].tolist()
        start = int(scan[4]) if count == len(found) else end


def _unmapped_parts_of_huge_pages(pid: int) -> int:
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap, open("/proc/kpageflags", "rb") as flags:
        raw = b"".join(
            os.pread(pagemap.fileno(), (end - start) // PAGE * 8, start // PAGE * 8)
            for start, end in _small_page_ranges(pid, pagemap.fileno())
        )
        entries = np.frombuffer(raw, np.uint64)
        frames = entries[entries >= ENTRY_PRESENT] & np.uint64(FRAME_MASK)
        if frames.size and not frames.any():
            raise PermissionError("page frames are hidden without CAP_SYS_ADMIN")
        groups, counts = np.unique(frames // PAGES_IN_HUGE_PAGE, return_counts=True)
        unmapped = 0
        for group, mapped in zip(groups.tolist(), counts.tolist(), strict=True):
            # The middle frame is a tail only in a page that covers the whole group.
            middle = group * PAGES_IN_HUGE_PAGE + PAGES_IN_HUGE_PAGE // 2
            bits = int.from_bytes(os.pread(flags.fileno(), 8, middle * 8), sys.byteorder)
            if bits & HUGE_PAGE_TAIL == HUGE_PAGE_TAIL:
                unmapped += PAGES_IN_HUGE_PAGE - mapped
    return unmapped * PAGE


def of(pid: int) -> Footprint:
    kib = dict(re.findall(r"(\w+):\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    resident, tables = int(kib["VmRSS"]) * 1024, int(kib["VmPTE"]) * 1024
    return Footprint(resident, resident + tables + _unmapped_parts_of_huge_pages(pid))


def check_readable() -> None:
    try:
        of(os.getpid())
    except OSError as error:
        raise BenchError(f"reading held memory needs root and Linux 6.7: {error}") from None


@contextmanager
def _started(*command: str | Path, env: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile("w+") as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(command, 0, cwd=ROOT, env={**os.environ, **env}, **pipes) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            errors.seek(0)
            line = shlex.join([*map("=".join, env.items()), *map(str, command)])
            raise BenchError(f"`{line}` ended with status {process.returncode}\n{errors.read()}")


def observed(*command: str | Path, env: Mapping[str, str]) -> Sample:
    """Run a command, and measure it whenever it prints `mark NAME PID` and waits for a line.

    The sample has NAME and NAME-held: the most at any such mark, above the mark `start`. From the
    mark `series` until the next, the process is sampled as it runs. Any other line is JSON with the
    program's own figures, which take the place of ours.
    """
    sample: Sample = {}
    start = Footprint(0, 0)
    with _started(*command, env=env) as process:
        assert process.stdin and process.stdout
        for line in process.stdout:
            if not line.startswith(b"mark "):
                sample |= json.loads(line)
                continue
            _, name, pid = line.decode().split()
            now = of(int(pid))
            process.stdin.write(b"\n")
            if name == "start":
                start = now
            elif name == "series":
                sample[name] = _series(int(pid), process.stdout.fileno())
            else:
                for key, size, base in zip((name, f"{name}-held"), now, start, strict=True):
                    sample[key] = max(size - base, sample.get(key, size - base))
    # The kernel records the peak of RSS, which may fall between two marks, but not of held memory.
    if "peak-held" in sample:
        sample["peak-held"] = max(sample["peak-held"], sample["peak"])
    return sample


def _series(pid: int, output: int) -> list[tuple[float, int, int]]:
    """Seconds, resident bytes and held bytes, until the process prints something."""
    began, series = time.monotonic(), []
    while not select.select([output], [], [], SAMPLE_SECONDS)[0]:
        series.append((time.monotonic() - began, *of(pid)))
    return series
