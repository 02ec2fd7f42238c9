"""Passing `install()` on to the Python processes that this one starts."""

import os
import sys

VARIABLE = "NDALLOC_INSTALL"

NO_STARTUP = (
    "this Python has not run ndalloc_startup.pth, so ndalloc cannot install itself in a new "
    "process; install the package in site-packages, not on PYTHONPATH, and do not use python -S"
)

# What `include()` found in the environment, for `exclude()` to put back.
_before: dict[str, str | None] = {}


def startup_file_is_read() -> bool:
    """Tell whether this Python, and so one started like it, acts on the variable."""
    return hasattr(sys, "_ndalloc_startup")


def include() -> None:
    if not startup_file_is_read():
        raise RuntimeError(NO_STARTUP)
    _before.setdefault(VARIABLE, os.environ.get(VARIABLE))
    os.environ[VARIABLE] = "1"
    if "multiprocessing.forkserver" in sys.modules:
        _inherited()[VARIABLE] = _Request()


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

    def __reduce__(self) -> tuple[object, tuple[()]]:
        return _obey, ()


def _obey() -> None:
    from ndalloc._install import install_on_import

    os.environ[VARIABLE] = "1"
    install_on_import()
