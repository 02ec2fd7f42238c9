"""The profiles that run in this process, and how child processes join them.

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
    from collections.abc import Callable, Sequence
    from typing import NoReturn

# The packages that count as the user's, or `*` for all, and then each folder to report to, a line
# each. A value that begins with "exec " is for `whole.resume`. The name is in lower case because
# it is no setting, and may change in any release.
VARIABLE = "_ndalloc_profile"

# The profiles that this process began, outermost first, each with its packages and its folder.
_own: dict[_native.Profile, tuple[str, str | None]] = {}
# The profile in which it reports to its parents, and the value of the variable that it got.
_joined: _native.Profile | None = None
_joined_at = ""
# The function that `_exit` has replaced.
_os_exit: Callable[[int], NoReturn] | None = None


def start(own_packages: list[str] | None, outputs: Sequence[str]) -> _native.Profile:
    """Begin a profile, which the Python processes started from now on will join."""
    running = _native.Profile.begin(_program(), own_packages, outputs, _folders())
    _own[running] = "*" if own_packages is None else ",".join(own_packages), running.folder
    announce()
    return running


def stop(running: _native.Profile) -> _native.Report:
    """In a forked child, the parent's profile gives an empty report."""
    _own.pop(running, None)
    report = running.stop(describe)
    announce()
    assert report is not None
    return report


def _folders() -> list[str]:
    own = (folder for _, folder in list(_own.values()))
    return [*_joined_at.split("\n")[1:], *filter(None, own)]


def _address() -> str:
    """The value of the variable for this process's children, or '' if they are not to report."""
    packages = [_joined_at.partition("\n")[0], *(own for own, _ in list(_own.values()))][-1]
    return "\n".join([packages, *folders]) if (folders := _folders()) else ""


def announce() -> None:
    """Tell NumPy's handler and future children which profiles are running."""
    _native.profile_select_handler()
    inherited = _children._inherited() if "multiprocessing.forkserver" in sys.modules else {}
    if address := _address():
        os.environ[VARIABLE], inherited[VARIABLE] = address, _Request(address)
    else:
        os.environ.pop(VARIABLE, None)
        inherited.pop(VARIABLE, None)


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
    if address != _address() and _join(address, is_forked=False):
        reach_numpy_when_imported()


def reach_numpy_when_imported() -> None:
    if "numpy" not in _serving.chosen:
        _imports.when_imported("numpy", _reach_numpy)


def _join(address: str, *, is_forked: bool) -> bool:
    global _joined, _joined_at, _os_exit
    packages, *folders = address.split("\n")
    if not any(map(os.path.isdir, folders)):
        return False
    leave()
    own_packages = None if packages == "*" else list(filter(None, packages.split(",")))
    name = "fork" if is_forked else _program()
    _joined, _joined_at = _native.Profile.join(name, own_packages, folders, is_forked), address
    announce()
    # The workers of `multiprocessing` end by this call, which runs no exit handlers.
    if _os_exit is None:
        _os_exit, os._exit = os._exit, _exit
    return True


def leave() -> None:
    """Make the last report to the parent, if there is one."""
    global _joined, _joined_at
    if joined := _joined:
        _joined, _joined_at = None, ""
        joined.stop(None)
        announce()


def _exit(status: int) -> NoReturn:
    try:
        leave()
    finally:
        assert _os_exit is not None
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
    global _joined, _joined_at
    if _own or _joined:
        address, _joined, _joined_at = _address(), None, ""
        _own.clear()
        _join(address, is_forked=True)


@atexit.register
def _at_exit() -> None:
    """A profile's threads must end before the interpreter does."""
    leave()
    while _own:
        _own.popitem()[0].stop(None)
        _native.profile_select_handler()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.profile_before_fork,
        after_in_parent=_native.profile_after_fork,
        after_in_child=_in_forked_child,
    )
