"""One run of a program, and what it cost."""

import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory, TemporaryFile

from ndalloc import _rest
from ndalloc._cli.program import Program
from ndalloc._cli.verdict import Run
from ndalloc._os.family import Family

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
            family = Family(child)
            sampler = _Sampler(family)
            try:
                sampler.start()
                usage = family.wait()
                seconds = time.perf_counter() - start
            except BaseException:
                child.terminate()
                raise
            finally:
                sampler.ended.set()
        sampler.join()
        if code := child.returncode:
            how = f"ended with status {code}" if code > 0 else f"died: {signal.strsignal(-code)}"
            errors.seek(0)
            raise RunFailed(f"{how}\n{errors.read()}".rstrip())
    busy = usage.user_seconds + usage.kernel_seconds
    return {
        "seconds": seconds,
        "peak_bytes": usage.peak_bytes,
        "total_peak_bytes": max(usage.peak_bytes, sampler.peak),
        "page_faults": usage.page_faults,
        # Of the time that the job took, or of all its processors' time if that is more.
        "kernel_share": usage.kernel_seconds / max(seconds, busy),
    }


def memory_at_rest(program: Program, variables: Mapping[str, str]) -> int | None:
    """Run the program, and have it rest before it exits. None if it cannot be made to."""
    with TemporaryDirectory() as folder:
        output = Path(folder, "resident")
        output.touch()
        first = _rest.__name__, _rest.start.__name__, [str(output)]
        measure(program.command(first if program.python else None), variables)
        return int(text) if (text := output.read_bytes()) else None


class _Sampler(threading.Thread):
    """Finds the most that a process and its descendants hold together."""

    def __init__(self, family: Family) -> None:
        super().__init__(daemon=True)
        self._family = family
        self.ended = threading.Event()
        self.peak = 0

    def run(self) -> None:
        cost = 0.0
        while not self.ended.wait(max(SAMPLE_SECONDS, cost / SAMPLING_SHARE)):
            start = time.thread_time()
            self.peak = max(self.peak, self._family.held_together())
            cost = time.thread_time() - start
