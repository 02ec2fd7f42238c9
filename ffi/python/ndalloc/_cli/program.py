"""The program that a subcommand runs, and the environment that puts it on ndalloc."""

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ndalloc import _children, _names, _native, _os
from ndalloc._cli import commands

MALLOC_LIBRARY = Path(_native.__file__).absolute().with_name("libndalloc_malloc.so")


class UsageError(Exception):
    """The command cannot be carried out as it was given."""


# A module, one of its functions, and arguments that JSON can carry.
Call = tuple[str, str, Sequence[object]]


class Program:
    """What `python` is given: its own options, then a script or module and its arguments.

    For a command that is not known to be Python, `python` is None, and `words` is all of it.
    """

    def __init__(
        self,
        python_options: Sequence[str],
        words: Sequence[str],
        python: str | None = sys.executable,
    ) -> None:
        self.python_options = python_options
        self.words = words
        self.python = python

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.usage = "%(prog)s [options] (script.py | -m module | -c code | command) [arguments]"
        # These two take no value, so that all that follows them is the program's, as for `python`.
        kinds = parser.add_mutually_exclusive_group()
        for flag, what in ("-m", "a module"), ("-c", "Python code"):
            kinds.add_argument(
                flag, dest="kind", action="store_const", const=flag, help=f"the program is {what}"
            )
        parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> "Program":
        if options.words in ([], ["--"]):
            raise UsageError("name a script, a command, or a module after -m")
        if options.kind:
            return cls(options.python_options, [options.kind, *options.words])
        first, *arguments = options.words[options.words[0] == "--" :]
        command = commands.find(first)
        if command is None:
            if re.fullmatch(r"\w[\w-]*", first) and not os.path.exists(first):
                raise UsageError(f"there is no script or command named {first!r}")
            return cls(options.python_options, options.words)
        python = commands.python_of(command)
        if python and not commands.has_ndalloc(python):
            raise UsageError(f"{first} runs {python}, where ndalloc is not installed")
        if options.python_options and not python:
            raise UsageError(f"Python's options cannot be passed on to {first}")
        words = arguments if commands.is_python(command) else [command, *arguments]
        return cls(options.python_options, words, python)

    def command(self, first: Call | None = None) -> list[str]:
        """`first` is called before the program begins, in that process alone."""
        if self.python is None:
            if first:
                raise UsageError(f"{self.words[0]} is not a Python program")
            return list(self.words)
        more_options = []
        if first:
            import json

            more_options = ["-X", f"ndalloc_first={json.dumps(first)}"]
        return [self.python, *self.python_options, *more_options, *self.words]

    def become(self, variables: Mapping[str, str], first: Call | None = None) -> NoReturn:
        """Run the program as it would run by itself, in place of this one."""
        command = self.command(first)
        try:
            _os.become(command, variables, is_python=self.python is not None)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def add_limit_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        type=_limit,
        metavar="SIZE",
        help="the most that each process may hold, such as 2GiB or 80%%; past it, MemoryError",
    )


def add_heap_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `environment()` reads."""
    add_limit_option(parser)
    parser.add_argument(
        "--serve",
        type=_libraries,
        metavar="LIBRARIES",
        help="serve only these, such as numpy,torch, and count them against the limit; "
        "'auto' among them stands for the rest",
    )
    parser.add_argument(
        "--malloc",
        action="store_true",
        help="replace malloc too, which reaches C and C++ libraries and Python's large objects "
        "(Linux with glibc only)",
    )


def environment(options: argparse.Namespace, *, malloc: bool = False) -> dict[str, str]:
    """The variables under which a program and its children use ndalloc."""
    variables = {**os.environ, _children.VARIABLE: options.serve or "1"}
    if options.limit is not None:
        variables["NDALLOC_LIMIT"] = options.limit
    if options.malloc or malloc:
        _preload(variables)
        # Otherwise PyArrow uses an allocator that it carries.
        variables.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    return variables


def stock_environment() -> dict[str, str]:
    """The variables under which a program does not use ndalloc, even if this process does."""
    variables = dict(os.environ)
    variables.pop(_children.VARIABLE, None)
    if "LD_PRELOAD" in variables:
        variables["LD_PRELOAD"] = ":".join(_other_preloads())
    return variables


def _limit(text: str) -> str:
    try:
        _native.set_limit(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    finally:
        _native.set_limit(None)
    return text


def _libraries(text: str) -> str:
    try:
        return _names.spell(_names.choose(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _other_preloads() -> list[str]:
    paths = re.findall("[^ :]+", os.environ.get("LD_PRELOAD", ""))
    return [path for path in paths if Path(path).name != MALLOC_LIBRARY.name]


def _preload(variables: dict[str, str]) -> None:
    if not _native.CAN_REDIRECT:
        raise UsageError("--malloc works only on Linux with glibc; leave it out to serve arrays")
    # Given a library that it cannot find, the loader would go on without it.
    library = str(MALLOC_LIBRARY)
    if not MALLOC_LIBRARY.is_file():
        raise UsageError(f"--malloc needs {library}, which is missing; reinstall ndalloc")
    if re.search("[:;]", library):
        raise UsageError(f"--malloc cannot preload {library}: the path has a colon or a semicolon")
    if " " in library:
        # A space ends a name in LD_PRELOAD, but not in the search path.
        search = [str(MALLOC_LIBRARY.parent), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, search))
        library = MALLOC_LIBRARY.name
    variables["LD_PRELOAD"] = ":".join([library, *_other_preloads()])
