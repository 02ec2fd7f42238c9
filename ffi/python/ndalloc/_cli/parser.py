"""Reads the command line with argparse, and carries out the subcommand.

A subcommand is a module with `SUMMARY`, `add_arguments(parser)` and `main(options)`, which returns
the exit status.
"""

import argparse
from collections.abc import Sequence

from ndalloc import _children
from ndalloc._cli import compare, kernel, profile, run
from ndalloc._cli.program import UsageError
from ndalloc._native import __version__

COMMANDS = {"run": run, "compare": compare, "profile": profile, "kernel": kernel}


def main(python_options: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="ndalloc", description="Run Python programs on ndalloc.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"ndalloc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=command.__doc__,
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
    options, unknown = parser.parse_known_args()
    try:
        if unknown:
            order = (
                f"\noptions go as in: python [Python's] -m ndalloc {options.command} "
                "[ndalloc's] script.py [the program's]"
            )
            hint = order if "words" in options else ""
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        if not _children.startup_file_is_read():
            raise UsageError(_children.NO_STARTUP)
        options.python_options = python_options
        status: int = COMMANDS[options.command].main(options)
    except UsageError as error:
        commands.choices[options.command].error(str(error))
    return status
