"""Counts the instructions of NumPy's own tiny calls before and after install(), with callgrind."""

import os
import re
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import ndalloc
import numpy as np
import tiny_module

CALLS = 10_000
STATEMENTS = ["np.empty(1)", "np.add(1.0, 2.0)"]


def run_under_callgrind() -> None:
    for mode in "stock", "installed":
        if mode == "installed":
            ndalloc.install()
        for statement in "pass", *STATEMENTS:
            timer = timeit.Timer(statement, globals={"np": np})
            timer.timeit(CALLS)
            tiny_module.start_counting()
            timer.timeit(CALLS)
            tiny_module.stop_counting(f"{mode} {statement}")


def count() -> dict[str, float]:
    """Instructions per call, by the label given to stop_counting."""
    with tempfile.TemporaryDirectory() as directory:
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        callgrind += [f"--callgrind-out-file={directory}/out"]
        command = [*callgrind, sys.executable, __file__, "--under-callgrind"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "0"})
        dumps = "".join(path.read_text() for path in Path(directory).glob("out.*"))
    found = re.findall(r"(?ms)^desc: Trigger: Client Request: (.*?)$.*?^totals: (\d+)", dumps)
    return {label: int(total) / CALLS for label, total in found}


def main() -> None:
    counts = count()
    print("\n| instructions, less the loop's | `install()` | stock | ratio |\n|---|---|---|---|")
    for statement in STATEMENTS:
        ours, stock = (
            counts[f"{mode} {statement}"] - counts[f"{mode} pass"]
            for mode in ("installed", "stock")
        )
        print(f"| `{statement}` | {ours:.0f} | {stock:.0f} | {stock / ours:.3f}x |")


if __name__ == "__main__":
    if sys.argv[1:] == ["--under-callgrind"]:
        run_under_callgrind()
    else:
        main()
