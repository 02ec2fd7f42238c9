"""Telling a command, such as `pytest` or `python`, from a script, and finding its Python."""

import os
import sys

from ndalloc import _os
from ndalloc._os.common import PYTHON


def find(word: str) -> str | None:
    """The file that `word` names as a command, or None if it is for `python` to make sense of."""
    if os.path.isfile(word):
        return os.path.abspath(word) if _os.is_executable(word) else None
    if word.startswith("-") or word.endswith(".py") or os.path.isfile(f"{word}/__main__.py"):
        return None
    import shutil
    import sysconfig

    # Our own environment comes first, whether or not it has been activated.
    folders = sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()
    return shutil.which(word, path=os.pathsep.join(folders))


def is_python(command: str) -> bool:
    import re

    return bool(re.fullmatch(rf"{PYTHON}(?i:\.exe)?", os.path.basename(command)))


def is_name(word: str) -> bool:
    """Tell a bare name, as a command has, from a path such as `work.py`."""
    import re

    return bool(re.fullmatch(r"\w[\w-]*", word))


def python_of(command: str) -> str | None:
    """The interpreter that a command is, or that it was installed for."""
    return command if is_python(command) else _os.python_of(command)


def has_ndalloc(python: str) -> bool:
    if os.path.dirname(python) == os.path.dirname(sys.executable) and os.path.samefile(
        python, sys.executable
    ):
        return True
    import subprocess

    check = "import sys; sys.exit(not hasattr(sys, '_ndalloc_startup'))"
    return not subprocess.run([python, "-c", check], input="", capture_output=True).returncode
