"""The runs of `ndalloc compare`, and its report."""

import argparse
import json
import shlex
import signal
import sys
import threading
from typing import Any

from tqdm import tqdm

from ndalloc import _native
from ndalloc._cli import verdict
from ndalloc._cli.measure import RunFailed, measure, memory_at_rest
from ndalloc._cli.program import Program, UsageError, environment, stock_environment
from ndalloc._cli.recommendation import is_clear, recommend

MOST_RUNS = 7
FEWEST_CLEAR_RUNS = 3


class Trial:
    """Its sides are "without", "with" and, unless "with" has `--malloc` already, "malloc"."""

    def __init__(self, options: argparse.Namespace, program: Program) -> None:
        self._options = options
        self._program = program
        self._variables = {"without": stock_environment(), "with": environment(options)}
        self._runs: dict[str, list[verdict.Run]] = {"without": [], "with": []}
        self._rest: dict[str, int | None] = {}
        self._stopped_early = False
        # Why the program could not be measured under `--malloc`, which the user did not ask for.
        self._malloc_failure: str | None = None
        if _native.CAN_REDIRECT and not options.malloc:
            try:
                self._variables["malloc"] = environment(options, malloc=True)
                self._runs["malloc"] = []
            except UsageError as error:
                self._malloc_failure = str(error)

    def main(self) -> int:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        # A reader such as `head` may leave early, which deserves no traceback.
        if hasattr(signal, "SIGPIPE"):
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            self._run_all()
        except RunFailed as error:
            print(f"ndalloc compare: {error}", file=sys.stderr)
            return 1
        print(json.dumps(self._figures(), indent=2) if self._options.json else self._text())
        return 0

    def _run_all(self) -> None:
        most = self._options.runs or MOST_RUNS
        # A script that reads the verdicts gets them from the statistical test alone.
        fewest = self._options.runs or (
            verdict.FEWEST_RUNS if self._options.json else FEWEST_CLEAR_RUNS
        )
        # Its own lock is between processes, and from Python 3.14 on warns of a leak after a signal.
        tqdm.set_lock(threading.RLock())
        total = (1 + most) * len(self._runs)
        with tqdm(total=total, unit="run", leave=False, disable=None) as progress:
            for turn in range(1 + most):
                # They take turns to go first, so that a machine that is slowing down favours none.
                sides = list(self._runs)
                first = turn % len(sides)
                for side in sides[first:] + sides[:first]:
                    progress.set_description(f"{verdict.SIDES[side]:15}")
                    self._run(side, warming_up=turn == 0)
                    progress.update()
                if fewest <= turn < most and is_clear(self._runs):
                    self._stopped_early = True
                    return

    def _run(self, side: str, *, warming_up: bool) -> None:
        command, variables = self._program.command(), self._variables[side]
        try:
            # The first run fills the caches of files and compiled code. It is not timed, so it is
            # also the one that can be made to rest.
            if warming_up:
                self._rest[side] = memory_at_rest(self._program, variables)
            else:
                self._runs[side].append(measure(command, variables))
        except RunFailed as error:
            if side != "malloc":
                raise RunFailed(f"{side} ndalloc, {shlex.join(command)} {error}") from None
            self._malloc_failure = f"the program {error}"
            del self._runs[side]

    def _advice(self) -> dict[str, str | None]:
        side, reason = recommend(self._runs, self._rest, clear=self._stopped_early)
        run = "ndalloc run --malloc" if side == "malloc" or self._options.malloc else "ndalloc run"
        return {"use": side and ("python" if side == "without" else run), "reason": reason}

    def _figures(self) -> dict[str, Any]:
        runs = self._runs
        malloc = verdict.compare(runs["without"], runs["malloc"]) if "malloc" in runs else None
        return {
            "command": self._program.command(),
            "runs": len(runs["with"]),
            **verdict.compare(runs["without"], runs["with"]),
            "malloc": malloc,
            "malloc_failure": self._malloc_failure,
            "rest_bytes": {side: self._rest[side] for side in runs},
            "recommendation": self._advice(),
        }

    def _text(self) -> str:
        stock, *ours = self._runs.values()
        results = [verdict.compare(stock, runs, stopped_early=self._stopped_early) for runs in ours]
        lines = [verdict.table(*results, rest=[self._rest[side] for side in self._runs])]
        if self._malloc_failure:
            how, *errors = self._malloc_failure.splitlines()
            lines.append(f"With --malloc, {': '.join([how, *errors[-1:]])}")
        advice = self._advice()
        openings = {None: "Cannot tell", "python": "Run it without ndalloc"}
        opening = openings.get(advice["use"], f"Use `{advice['use']}`")
        lines += "", f"{opening}: {advice['reason']}."
        return "\n".join(lines)
