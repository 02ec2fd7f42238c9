"""The installed package's names and signatures, and its command line, by introspection."""

import argparse
import importlib
import importlib.metadata
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ndalloc
import numpy as np

PACKAGE = Path(ndalloc.__file__).parent

# The special names that code relies on a class to have.
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


@cache
def public() -> dict[str, object]:
    """Each public object, by how a user comes to it."""
    files = [
        *PACKAGE.glob("[!_]*.py"),
        *(each.parent for each in PACKAGE.glob("[!_]*/__init__.py")),
    ]
    found = {}
    # Dask is large, and only lends us a base class.
    dask = SimpleNamespace(Worker=object, WorkerPlugin=object)
    with mock.patch.dict(sys.modules, distributed=dask):
        for name in "ndalloc", *(f"ndalloc.{file.stem}" for file in files):
            module = importlib.import_module(name)
            found |= {f"{name}.{member}": getattr(module, member) for member in module.__all__}

    # Users get these types without naming them.
    with ndalloc.profile() as profile:
        np.ones(1000)
    return found | {
        "ndalloc.profile.top()": profile.top(),
        "ndalloc.profile.top()[0]": profile.top()[0],
        "ndalloc.reach()": ndalloc.reach(),
        "ndalloc.reach()[name]": ndalloc.reach()["numpy"],
    }


def lines(_: Path) -> Iterator[str]:
    if (PACKAGE / "__main__.py").exists():
        yield "python -m ndalloc"
    for name, value in public().items():
        yield from describe(name, value)
    for script in importlib.metadata.distribution("ndalloc").entry_points:
        yield f"entry point {script.group} {script.name}"
        if script.group == "console_scripts":
            yield from command_line(script.name, parser_of(script))


def describe(name: str, value: object) -> Iterator[str]:
    yield name
    if inspect.isroutine(value):
        yield from parameters(name, value)
        return
    kind = value if inspect.isclass(value) else type(value)
    if kind.__module__ == "builtins":
        return
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        yield from parameters(name, value)
    inherited = [base for base in kind.__mro__[1:-1] if base.__module__ == "builtins"]
    yield from (f"{name} is a {base.__name__}" for base in inherited)
    for member in set(dir(value)).difference(*map(dir, inherited)):
        if not member.startswith("_") or member in PROTOCOLS:
            yield f"{name}.{member}"
            if inspect.isroutine(method := getattr(kind, member, None)) and member not in PROTOCOLS:
                yield from parameters(f"{name}.{member}", method)


def parameters(name: str, function: object) -> Iterator[str]:
    """A line for each way to pass each, so that one with a default can be added."""
    found = [e for e in inspect.signature(function).parameters.values() if e.name != "self"]
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [e.name for e in found if e.default is e.empty and e.kind not in variadic]
    yield f"{name}() needs only: {' '.join(needed) or 'nothing'}"
    for position, each in enumerate(found):
        plain = each.replace(annotation=each.empty)
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{name}() takes at {position}: {plain}"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD, each.VAR_KEYWORD):
            yield f"{name}() takes by name: {plain}"


def parser_of(script: importlib.metadata.EntryPoint) -> argparse.ArgumentParser:
    """Runs the command up to where it would read its arguments."""

    class Stop(BaseException):
        pass

    def stop(parser: argparse.ArgumentParser, *_: object) -> None:
        raise Stop(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            script.load()()
    except Stop as stopped:
        return stopped.args[0]
    raise SystemExit(f"{script.name} does not use argparse")


def command_line(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    needed = [flag for each in parser._actions if each.required for flag in each.option_strings]
    yield f"$ {command} needs only: {' '.join(needed) or 'no options'}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from command_line(f"{command} {name}", subparser)
            continue
        value = {0: "", None: " VALUE"}.get(action.nargs, f" VALUE{action.nargs}")
        for words in action.option_strings or ["(positional)"]:
            yield f"$ {command} {words}{value}"
            yield from (f"$ {command} {words} {choice}" for choice in action.choices or ())
