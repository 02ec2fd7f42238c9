"""`ndalloc run` starts with few imports, and reads its words as argparse would."""

import argparse
import itertools
import re
import shutil
from contextlib import suppress

import pytest
from commands import PYTHON, outcome, write
from ndalloc._cli import run, shortcut
from support import not_on_windows, only_with_glibc

# What the installed command runs. Some installers add imports of their own to it.
COMMAND = [*PYTHON, "-c", "from _ndalloc_command import main; main()"]


def imports(*command, cwd):
    """The modules that a command imports, in any of its processes."""
    status, _, errors = outcome(*command, cwd=cwd, PYTHONPROFILEIMPORTTIME="1")
    assert status == 0, errors
    return set(re.findall(r"\| +(\S+)$", errors, re.M))


@not_on_windows
@pytest.mark.parametrize(
    ("options", "program"),
    [
        ([], ["work.py", "--help"]),
        ([], ["arrays.py"]),
        ([], ["-m", "work"]),
        (["--limit", "1GiB", "--serve=numpy"], ["-m", "work"]),
        pytest.param(["--malloc"], ["-c", "pass"], marks=only_with_glibc),
    ],
)
def test_it_imports_only_the_package(tmp_path, options, program):
    write(tmp_path / "work.py", "")
    write(tmp_path / "arrays.py", "import numpy")
    added = imports(*COMMAND, "run", *options, *program, cwd=tmp_path)
    added -= imports(*PYTHON, *program, cwd=tmp_path)
    assert "ndalloc._startup" in added
    # With no options, the command does not even load the package.
    assert ("ndalloc._cli" in added) == bool(options)
    others = {name for name in added if not name.startswith(("ndalloc", "_ndalloc"))}
    # From 3.13 on, `-c` imports linecache. `_tracemalloc` is built into the interpreter.
    assert others <= {"__future__", "_tracemalloc", "linecache"}


@not_on_windows
@pytest.mark.parametrize(
    "words",
    ["work.py -h", "missing.py", "native.py", "-x.py", "-m work", "-m", "-c --malloc 1 / 0"],
)
def test_the_command_agrees_with_the_module(tmp_path, words):
    show = "import os, sys; print(sys.orig_argv, sorted(os.environ.items()))"
    write(tmp_path / "work.py", show)
    (tmp_path / "native.py").symlink_to(shutil.which("sh"))
    words = ["run", *words.split(maxsplit=2)]
    expected = outcome(*PYTHON, "-m", "ndalloc", *words, cwd=tmp_path)
    assert outcome(*COMMAND, *words, cwd=tmp_path) == expected


def test_the_shortcut_agrees_with_argparse():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    run.add_arguments(parser.add_subparsers().add_parser("run", allow_abbrev=False))
    vocabulary = ["--limit", "--limit=2g", "--serve", "--malloc", "--malloc=", "-m", "-c", "--"]
    vocabulary += ["-h", "-1", "1g", "arrow", ""]
    taken = []
    for words in itertools.product(["run"], *[vocabulary] * 4):
        options = None
        with suppress(ValueError):
            options = shortcut.read(list(words))
        if options:
            expected = vars(parser.parse_args(words))
            assert {name: getattr(options, name) for name in expected} == expected, words
            taken.append(words)
    assert ("run", "--serve", "arrow", "-m", "1g") in taken
