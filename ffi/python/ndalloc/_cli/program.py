"""The program that a subcommand runs, and the environment that puts it on ndalloc."""

from __future__ import annotations

import os
import sys

from ndalloc import _children, _names, _native, _os
from ndalloc._cli import commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Mapping, Sequence
    from typing import NoReturn

    # A module, one of its functions, and arguments that JSON can carry.
    Call = tuple[str, str, Sequence[object]]

MALLOC_LIBRARY = "libndalloc_malloc.so"


class UsageError(Exception):
    """The command cannot be carried out as it was given."""


class Options:
    """The options that `run`, `compare` and `profile` share, as argparse would give them."""

    python_options: Sequence[str] = ()
    limit: str | None = None
    serve: str | None = None
    malloc = False
    # "-m", "-c" or None.
    kind: str | None = None
    words: list[str]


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

    @classmethod
    def from_options(cls, options: Options | Namespace) -> Program:
        if options.words in ([], ["--"]):
            raise UsageError("name a script, a command, or a module after -m")
        if options.kind:
            return cls(options.python_options, [options.kind, *options.words])
        first, *arguments = options.words[options.words[0] == "--" :]
        command = commands.find(first)
        if command is None:
            if not os.path.exists(first) and commands.is_name(first):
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


def check_limit(text: str) -> str:
    """Return the value of `--limit`, or raise `ValueError`."""
    try:
        _native.set_limit(text)
    finally:
        _native.set_limit(None)
    return text


def spell_libraries(text: str) -> str:
    """Return the value of NDALLOC_INSTALL for that of `--serve`, or raise `ValueError`."""
    return _names.spell(_names.choose(text))


def environment(options: Options | Namespace, *, malloc: bool = False) -> dict[str, str]:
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


def _other_preloads() -> list[str]:
    paths = os.environ.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    return [path for path in paths if path and os.path.basename(path) != MALLOC_LIBRARY]


def _preload(variables: dict[str, str]) -> None:
    if not _native.CAN_REDIRECT:
        raise UsageError("--malloc works only on Linux with glibc; leave it out to serve arrays")
    folder = os.path.dirname(os.path.abspath(_native.__file__))
    library = os.path.join(folder, MALLOC_LIBRARY)
    # Given a library that it cannot find, the loader would go on without it.
    if not os.path.isfile(library):
        raise UsageError(f"--malloc needs {library}, which is missing; reinstall ndalloc")
    if ":" in library or ";" in library:
        raise UsageError(f"--malloc cannot preload {library}: the path has a colon or a semicolon")
    if " " in library:
        # A space ends a name in LD_PRELOAD, but not in the search path.
        search = [folder, variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, search))
        library = MALLOC_LIBRARY
    variables["LD_PRELOAD"] = ":".join([library, *_other_preloads()])
