"""The Python program that a subcommand runs, and the environment that puts it on ndalloc."""

import argparse
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ndalloc import _children, _native

MALLOC_LIBRARY = Path(_native.__file__).absolute().with_name("libndalloc_malloc.so")


class UsageError(Exception):
    """The command cannot be carried out as it was given."""


@dataclass(frozen=True)
class Program:
    """What `python` is given: its own options, then a script or module and its arguments."""

    python_options: Sequence[str]
    words: Sequence[str]

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        # These two take no value, so that all that follows them is the program's, as for `python`.
        kinds = parser.add_mutually_exclusive_group()
        for flag, what in ("-m", "a module"), ("-c", "Python code"):
            kinds.add_argument(
                flag, dest="kind", action="store_const", const=flag, help=f"the program is {what}"
            )
        parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    @classmethod
    def from_options(cls, options: argparse.Namespace, python_options: Sequence[str]) -> "Program":
        if options.words in ([], ["--"]):
            raise UsageError("name a script, or a module after -m")
        return cls(
            python_options, [options.kind, *options.words] if options.kind else options.words
        )

    def command(self, *more_options: str) -> list[str]:
        return [sys.executable, *self.python_options, *more_options, *self.words]

    def become(
        self, variables: Mapping[str, str], first: tuple[str, str, Sequence[object]] | None = None
    ) -> NoReturn:
        """Replace this process with the program, which so runs exactly as under `python`.

        `first` is a module, one of its functions, and arguments that JSON can carry. It is called
        before the program begins, in that process alone. `variables` come from `environment()`.
        """
        more_options = ["-X", f"ndalloc_first={json.dumps(first)}"] if first else []
        os.execve(sys.executable, self.command(*more_options), variables)


def add_heap_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `environment()` reads."""
    parser.add_argument(
        "--limit",
        type=_limit,
        metavar="SIZE",
        help="the most that each process may hold, such as 2GiB or 80%%; past it, MemoryError",
    )
    parser.add_argument(
        "--malloc",
        action="store_true",
        help="replace malloc too, which reaches C and C++ libraries, PyArrow and PyTorch",
    )


def environment(options: argparse.Namespace) -> dict[str, str]:
    """The variables under which a program and its children use ndalloc."""
    variables = {**os.environ, _children.VARIABLE: "1"}
    if options.limit is not None:
        variables["NDALLOC_LIMIT"] = options.limit
    if options.malloc:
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


def _other_preloads() -> list[str]:
    paths = re.findall("[^ :]+", os.environ.get("LD_PRELOAD", ""))
    return [path for path in paths if Path(path).name != MALLOC_LIBRARY.name]


def _preload(variables: dict[str, str]) -> None:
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
