"""The command line."""

import argparse
import json
import sys
from pathlib import Path

from . import (
    arrays,
    buffers,
    candle,
    heaps,
    instructions,
    jobs,
    memory,
    musl,
    patterns,
    profiles,
    programs,
    runtimes,
    rust,
    small,
    startup,
    threads,
    tiny,
    track,
)
from .comparison import Options, run
from .shell import BenchError, machine, prepare
from .table import render

SUITES = {
    "rust": rust,
    "threads": threads,
    "memory": memory,
    "heaps": heaps,
    "numpy": arrays,
    "patterns": patterns,
    "malloc": programs,
    "runtimes": runtimes,
    "jobs": jobs,
    "musl": musl,
    "startup": startup,
    "small": small,
    "tiny": tiny,
    "buffers": buffers,
    "candle": candle,
    "track": track,
    "profile": profiles,
    "instructions": instructions,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="benches/run", description="Compare allocators.")
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        summary = suite.__doc__.partition("\n")[0]
        command = suites.add_parser(name, help=summary, description=suite.__doc__)
        add = command.add_argument
        add("-w", "--workloads", type=names, help="names or groups, as in 'real,pair*'")
        add("-a", "--allocators", type=names, help="names, as in 'system,ndalloc'")
        add("-r", "--repeats", type=positive, help="runs of each workload on each allocator")
        add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
        step = command.add_mutually_exclusive_group().add_argument
        step("--build-only", action="store_true", help="build and install, but run nothing")
        step("--no-build", action="store_true", help="run what was last built")
        if suite is rust:
            add("--before", type=Path, metavar="FILE", help="also run this older ndalloc binary")
        if suite in (threads, memory, patterns):
            add("--before", type=Path, metavar="FILE", help="also preload this older ndalloc")
        if suite is memory:
            add("--long", action="store_true", help="also measure after 60 s of rest")
    add = suites.add_parser("charts", help="Draw the README's charts from saved runs.").add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="what --json wrote")
    add("--into", type=Path, default="docs", help="a directory (default: docs)")
    add("--format", choices=["svg", "png"], default="svg")
    return parser.parse_args(namespace=Options())


def draw_charts(options: Options) -> None:
    prepare("need_python", "matplotlib")
    from .charts import draw

    draw(options.files, options.into, options.format)


def main(options: Options) -> None:
    if options.suite == "charts":
        return draw_charts(options)
    suite = SUITES[options.suite]
    if not options.no_build:
        suite.build(options)
    if options.build_only:
        return
    comparisons = options.select(suite.comparisons(options))
    if options.json:
        options.json.touch()  # A bad path should fail now, and not after minutes of work.
    groups = {case.name: case.group for each in comparisons for case in each.cases}
    saved = {"machine": machine(), "groups": groups, "results": {}}
    print(saved["machine"], flush=True)
    faults: list[str] = []
    for comparison in comparisons:
        results = saved["results"][comparison.name] = run(comparison)
        if options.json:
            options.json.write_text(json.dumps(saved) + "\n")
        print(render(comparison, results), flush=True)
        faults += comparison.check(results)
    if faults:
        raise BenchError("\n".join(["over the ceiling:", *faults]))


try:
    main(parse_options())
except (BenchError, OSError) as error:
    sys.exit(f"benches/run: {error}")
except KeyboardInterrupt:
    sys.exit(130)
