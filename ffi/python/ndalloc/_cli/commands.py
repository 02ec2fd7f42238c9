"""Telling a command, such as `pytest` or `python`, from a script, and finding its Python."""

import os
import re
import shutil
import sys
import sysconfig

_PYTHON = r"python[\d.]*t?"


def find(word: str) -> str | None:
    """The file that `word` names as a command, or None if it is for `python` to make sense of."""
    if os.path.isfile(word):
        is_script = not (_start_of(word).startswith(b"\x7fELF") or word.endswith(".sh"))
        return None if is_script or not os.access(word, os.X_OK) else os.path.abspath(word)
    if word.startswith("-") or word.endswith(".py") or os.path.isfile(f"{word}/__main__.py"):
        return None
    # Our own environment comes first, whether or not it has been activated.
    folders = sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()
    return shutil.which(word, path=os.pathsep.join(folders))


def is_python(command: str) -> bool:
    return bool(re.fullmatch(_PYTHON, os.path.basename(command)))


def python_of(command: str) -> str | None:
    """The interpreter that a command is, or that an installer has written into its first lines."""
    if is_python(command):
        return command
    # A path that is long or has spaces stands on the second line, which is for `sh`.
    pattern = rf"""#!\s*(/\S*/{_PYTHON})\s|#!/bin/sh\n'''exec' ["']?(/.*?/{_PYTHON})["' ]"""
    found = re.match(pattern, os.fsdecode(_start_of(command)))
    return found and (found[1] or found[2])


def has_ndalloc(python: str) -> bool:
    if os.path.dirname(python) == os.path.dirname(sys.executable) and os.path.samefile(
        python, sys.executable
    ):
        return True
    import subprocess

    check = "import sys; sys.exit(not hasattr(sys, '_ndalloc_startup'))"
    return not subprocess.run([python, "-c", check], input="", capture_output=True).returncode


def _start_of(file: str) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(4096)
    except OSError:
        return b""
