"""The arguments that several subcommands have."""

import argparse
from collections.abc import Callable

from ndalloc._cli.program import check_limit, spell_libraries


def add_program(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | -c code | command) [arguments]"
    # These two take no value, so that all that follows them is the program's, as for `python`.
    kinds = parser.add_mutually_exclusive_group()
    for flag, what in ("-m", "a module"), ("-c", "Python code"):
        kinds.add_argument(
            flag, dest="kind", action="store_const", const=flag, help=f"the program is {what}"
        )
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def add_limit_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        type=_explaining(check_limit),
        metavar="SIZE",
        help="the most that each process may hold, such as 2GiB or 80%%; past it, MemoryError",
    )


def add_heap_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `environment()` reads."""
    add_limit_option(parser)
    parser.add_argument(
        "--serve",
        type=_explaining(spell_libraries),
        metavar="LIBRARIES",
        help="serve only these, such as numpy,torch; 'auto' among them stands for the rest",
    )
    parser.add_argument(
        "--malloc",
        action="store_true",
        help="replace malloc too, which reaches C and C++ libraries and Python's large objects "
        "(Linux with glibc only)",
    )


def _explaining(read: Callable[[str], str]) -> Callable[[str], str]:
    """Have argparse show the message of a `ValueError`, which it would replace with its own."""

    def convert(text: str) -> str:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
