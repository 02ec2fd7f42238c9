"""Run a program several times with and without ndalloc, and say whether it helps."""

import argparse

from ndalloc._cli.arguments import add_heap_options, add_program
from ndalloc._cli.program import Program

SUMMARY = "measure a program with and without ndalloc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runs",
        type=_count,
        metavar="N",
        help="runs each way, after one to warm up (default: until the answer is clear, 7 at most)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_heap_options(parser)
    add_program(parser)


def main(options: argparse.Namespace) -> int:
    # Imported here, so that the other subcommands do not wait for it.
    from ndalloc._cli.trial import Trial

    return Trial(options, Program.from_options(options)).main()


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1000, not {text!r}")
    return int(text)
