"""The one recording that a process can have, and how child processes join it.

It imports little: a module that is loaded before the program would be taken for the program's own
of that name, such as `statistics.py`.
"""

from __future__ import annotations

import atexit
import os
import sys

from ndalloc import _children, _imports, _native, _serving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

# The packages that count as the user's, or `*` for all; a semicolon; and the folder to report to.
# It is in lower case because it is no setting, and may change in any release.
VARIABLE = "_ndalloc_profile"

# The recording that this process began, or else the one in which it reports to a parent.
_own: _native.Recording | None = None
_joined: _native.Recording | None = None
# The value of the variable under which children report to the same place.
_address: str | None = None

_os_exit = os._exit


def start(own_packages: list[str] | None, outputs: Sequence[str]) -> _native.Recording:
    """Begin a profile, which the Python processes started from now on will join."""
    global _own, _address
    leave()
    _own = _native.Recording(_program(), own_packages, outputs, None)
    _native.profile_select_handler()
    if _own.folder is not None:
        packages = "*" if own_packages is None else ",".join(own_packages)
        _address = os.environ[VARIABLE] = f"{packages};{_own.folder}"
        if "multiprocessing.forkserver" in sys.modules:
            _children._inherited()[VARIABLE] = _Request(_address)
    return _own


def stop(recording: _native.Recording) -> _native.Report:
    """In a forked child, the parent's recording gives an empty report."""
    global _own, _address
    if recording is _own:
        _own = _address = None
        os.environ.pop(VARIABLE, None)
        if "multiprocessing.forkserver" in sys.modules:
            _children._inherited().pop(VARIABLE, None)
    report = recording.stop(describe)
    _native.profile_select_handler()
    assert report is not None
    return report


def describe(file: str, number: int) -> tuple[str | None, str]:
    """The name of a line's cell, if it is in a notebook, and its text."""
    import linecache

    linecache.checkcache(file)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    # IPython 7, which Colab has, cannot tell the cell from the name that it made up.
    label = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    return label[1] if label else None, linecache.getline(file, number).strip()


def join(address: str) -> None:
    """Report to the profile of the process that started this one, if that is still running."""
    has_joined = not _own and address != _address and _join(address, _program())
    if has_joined and "numpy" not in _serving.chosen:
        _imports.when_imported("numpy", _reach_numpy)


def _join(address: str, name: str) -> bool:
    global _joined, _address
    packages, _, folder = address.partition(";")
    if not os.path.isdir(folder):
        return False
    leave()
    own_packages = None if packages == "*" else list(filter(None, packages.split(",")))
    _joined = _native.Recording(name, own_packages, (), folder)
    _native.profile_select_handler()
    _address = os.environ[VARIABLE] = address
    # The workers of `multiprocessing` end by this call, which runs no exit handlers.
    if os._exit is _os_exit:
        os._exit = _exit
    return True


def leave() -> None:
    """Make the last report to the parent, if there is one."""
    global _joined, _address
    if joined := _joined:
        _joined = _address = None
        joined.stop(None)
        _native.profile_select_handler()


def _exit(status: int) -> NoReturn:
    try:
        leave()
    finally:
        _os_exit(status)


def _reach_numpy(_: str) -> None:
    """This runs inside the program's own `import`, which must not fail because of us."""
    from contextlib import suppress

    with suppress(ImportError, RuntimeError):
        _native.profile_reach_numpy()


def _program() -> str:
    """A short name for what this process runs."""
    if "--multiprocessing-fork" in sys.orig_argv:
        return "multiprocessing"
    for helper in "resource_tracker", "forkserver":
        if any(f".{helper} import main" in word for word in sys.orig_argv):
            return helper
    script = sys.argv[0] if sys.argv else ""
    if script == "-m" and "-m" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-m") + 1].partition(".")[0]
    return os.path.basename(script) if script[:1] not in ("", "-") else "Python"


class _Request:
    """Joins where it is unpickled: a fork server that is running has the old environment."""

    def __init__(self, address: str) -> None:
        self._address = address

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return join, (self._address,)


def _in_forked_child() -> None:
    global _own, _joined, _address
    if _own or _joined:
        address, _own, _joined, _address = _address, None, None, None
        if address is not None:
            _join(address, "fork")


@atexit.register
def _at_exit() -> None:
    """A profile's threads must end before the interpreter does."""
    leave()
    if _own:
        _own.stop(None)
        _native.profile_select_handler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.profile_before_fork,
        after_in_parent=_native.profile_after_fork,
        after_in_child=_in_forked_child,
    )
