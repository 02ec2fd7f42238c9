"""Passing `install()` on to the Python processes that this one starts."""

import os
import sys

from ndalloc import _names, _serving

VARIABLE = "NDALLOC_INSTALL"

NO_STARTUP = (
    "this Python has not run ndalloc's start-up file, so ndalloc cannot install itself in a new "
    "process; install the package in site-packages, not on PYTHONPATH, and do not use python -S"
)

# What `include()` found in the environment, for `exclude()` to put back.
_before: dict[str, str | None] = {}


def startup_file_is_read() -> bool:
    """Tell whether this Python, and so one started like it, acts on the variable."""
    return hasattr(sys, "_ndalloc_startup")


def check_possible() -> None:
    if not startup_file_is_read():
        raise RuntimeError(NO_STARTUP)


def obey(value: str) -> None:
    """Act on a value of the variable, and leave it to the program to import each library."""
    is_on = _names.switch(value)
    if value.strip() and is_on is not False:
        _serving.begin(_names.choose(None if is_on else value.strip().lower()))


def include(value: str) -> None:
    _before.setdefault(VARIABLE, os.environ.get(VARIABLE))
    os.environ[VARIABLE] = value
    if "multiprocessing.forkserver" in sys.modules:
        _inherited()[VARIABLE] = _Request(value)


def exclude() -> None:
    if VARIABLE not in _before:
        return
    if (value := _before.pop(VARIABLE)) is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = value
    if "multiprocessing.forkserver" in sys.modules:
        _inherited().pop(VARIABLE, None)


def _inherited() -> dict[str, object]:
    """The settings that `multiprocessing` pickles for each process it starts."""
    return getattr(sys.modules["multiprocessing"].current_process(), "_config", {})


class _Request:
    """Installs where it is unpickled: a fork server that is running has the old environment."""

    def __init__(self, value: str) -> None:
        self._value = value

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _inherit, (self._value,)


def _inherit(value: str) -> None:
    os.environ[VARIABLE] = value
    obey(value)
