"""The `ndalloc` command.

A subcommand is a module with `SUMMARY`, `add_arguments(parser)` and `main(options, program)`, which
returns the exit status. Each takes a Python program after its own options.
"""

import argparse
import signal
from collections.abc import Sequence

from ndalloc import __version__, _children
from ndalloc._cli import compare, profile, run
from ndalloc._cli.program import Program, UsageError

COMMANDS = {"run": run, "compare": compare, "profile": profile}


def main(python_options: Sequence[str] = ()) -> int:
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
            usage="%(prog)s [options] (script.py | -m module | -c code) [arguments]",
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
        Program.add_arguments(subparser)
    options, unknown = parser.parse_known_args()
    try:
        if unknown:
            raise UsageError(
                f"unrecognized arguments: {' '.join(unknown)}\noptions go as in: python [Python's] "
                f"-m ndalloc {options.command} [ndalloc's] script.py [the program's]"
            )
        if not _children.startup_file_is_read():
            raise UsageError(_children.NO_STARTUP)
        program = Program.from_options(options, python_options)
        status: int = COMMANDS[options.command].main(options, program)
    except UsageError as error:
        commands.choices[options.command].error(str(error))
    except KeyboardInterrupt:
        # A shell stops its loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status
