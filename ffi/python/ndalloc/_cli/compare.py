"""Run a program several times with and without ndalloc, and say whether it helps."""

import argparse
import json
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Mapping
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile

from ndalloc._cli import verdict
from ndalloc._cli.program import Program, add_heap_options, environment, stock_environment

SUMMARY = "measure a program with and without ndalloc"


class RunFailed(Exception):
    """A run did not end with status 0, so there is nothing to compare."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runs",
        type=_count,
        default=7,
        metavar="N",
        help="runs each way, after one to warm up (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_heap_options(parser)


def main(options: argparse.Namespace, program: Program) -> int:
    # Imported here, so that `ndalloc run` does not wait for it.
    from tqdm import tqdm

    # Its own lock is between processes, and from Python 3.14 on warns of a leak after a signal.
    tqdm.set_lock(threading.RLock())
    variables = {"without": stock_environment(), "with": environment(options)}
    runs: dict[str, list[verdict.Run]] = {side: [] for side in variables}
    # The sides take turns to go first, so that a machine that is slowing down favours neither.
    turns = ("without", "with"), ("with", "without")
    order = [side for turn in range(1 + options.runs) for side in turns[turn % 2]]
    command = program.command()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A reader such as `head` may leave early, which deserves no traceback.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        with tqdm(order, unit="run", leave=False, disable=None) as progress:
            for side in progress:
                progress.set_description(f"{side:>7} ndalloc")
                runs[side].append(_measure(command, variables[side]))
    except RunFailed as error:
        print(f"ndalloc compare: {side} ndalloc, {shlex.join(command)} {error}", file=sys.stderr)
        return 1
    # The first runs filled the caches of files and compiled code.
    results = verdict.compare(runs["without"][1:], runs["with"][1:])
    if options.json:
        print(json.dumps({"command": command, "runs": options.runs, **results}, indent=2))
    else:
        print(verdict.table(results))
    return 0


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1000, not {text!r}")
    return int(text)


def _measure(command: list[str], variables: Mapping[str, str]) -> verdict.Run:
    with TemporaryFile("w+", errors="replace") as errors:
        start = time.perf_counter()
        with Popen(command, env=variables, stdin=DEVNULL, stdout=DEVNULL, stderr=errors) as child:
            try:
                _, status, usage = os.wait4(child.pid, 0)
            except BaseException:
                child.terminate()
                raise
            seconds = time.perf_counter() - start
            code = child.returncode = os.waitstatus_to_exitcode(status)
        if code != 0:
            how = f"ended with status {code}" if code > 0 else f"died: {signal.strsignal(-code)}"
            errors.seek(0)
            raise RunFailed(f"{how}\n{errors.read()}".rstrip())
    return {
        "seconds": seconds,
        "peak_bytes": usage.ru_maxrss * 1024,
        "page_faults": usage.ru_minflt + usage.ru_majflt,
    }
