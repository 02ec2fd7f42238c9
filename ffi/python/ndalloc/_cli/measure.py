"""One run of a program, and what it cost."""

import os
import re
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import NamedTemporaryFile, TemporaryFile

from ndalloc import _rest
from ndalloc._cli.program import Program
from ndalloc._cli.verdict import Run

SAMPLE_SECONDS = 0.05
# The kernel walks a process's page tables for each sample, which slows the program a little.
SAMPLING_SHARE = 0.03


class RunFailed(Exception):
    """A run did not end with status 0."""


def measure(command: list[str], variables: Mapping[str, str]) -> Run:
    with TemporaryFile("w+", errors="replace") as errors:
        start = time.perf_counter()
        try:
            child = Popen(command, env=variables, stdin=DEVNULL, stdout=DEVNULL, stderr=errors)
        except OSError as error:
            raise RunFailed(f"could not start: {error.strerror}") from None
        with child:
            sampler = _Sampler(child.pid)
            try:
                sampler.start()
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.perf_counter() - start
            except BaseException:
                child.terminate()
                raise
            finally:
                sampler.ended.set()
            code = child.returncode = os.waitstatus_to_exitcode(status)
        sampler.join()
        if code != 0:
            how = f"ended with status {code}" if code > 0 else f"died: {signal.strsignal(-code)}"
            errors.seek(0)
            raise RunFailed(f"{how}\n{errors.read()}".rstrip())
    return {
        "seconds": seconds,
        "peak_bytes": usage.ru_maxrss * 1024,
        "total_peak_bytes": max(usage.ru_maxrss * 1024, sampler.peak),
        "page_faults": usage.ru_minflt + usage.ru_majflt,
        # Of the time that the job took, or of all its processors' time if that is more.
        "kernel_share": usage.ru_stime / max(seconds, usage.ru_utime + usage.ru_stime),
    }


def memory_at_rest(program: Program, variables: Mapping[str, str]) -> int | None:
    """Run the program, and have it rest before it exits. None if it cannot be made to."""
    with NamedTemporaryFile() as output:
        first = _rest.__name__, _rest.start.__name__, [output.name]
        measure(program.command(first if program.python else None), variables)
        return int(text) if (text := output.read()) else None


class _Sampler(threading.Thread):
    """Finds the most that a process and its descendants hold together."""

    def __init__(self, process: int) -> None:
        super().__init__(daemon=True)
        self._process = process
        self.ended = threading.Event()
        self.peak = 0

    def run(self) -> None:
        cost = 0.0
        while not self.ended.wait(max(SAMPLE_SECONDS, cost / SAMPLING_SHARE)):
            start = time.thread_time()
            # The kernel knows the peak of a single process exactly.
            if len(family := _family(self._process)) > 1:
                self.peak = max(self.peak, sum(map(_share_of_memory, family)))
            cost = time.thread_time() - start


def _family(process: int) -> list[int]:
    family = [process]
    for member in family:
        # A process or a thread can end at any moment.
        with suppress(OSError):
            for thread in Path(f"/proc/{member}/task").iterdir():
                family += map(int, (thread / "children").read_bytes().split())
    return family


def _share_of_memory(process: int) -> int:
    """Its PSS, in which a page that several processes share is divided among them."""
    try:
        found = re.search(rb"\nPss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_bytes())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0
