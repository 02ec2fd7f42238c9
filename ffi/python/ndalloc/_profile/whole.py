"""The part of `ndalloc profile` that runs in the program's process.

It imports little until the program has ended: a module that is loaded first would be taken for the
program's own of that name, such as `statistics.py`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys

from ndalloc import _native
from ndalloc._profile import process, profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from ndalloc._profile.line import SortKey


def start(
    libraries: bool | list[str], outputs: list[str], top: int | None, sort: SortKey | None
) -> None:
    """Runs before the program, and makes each way in which that can end leave a report."""
    whole = _Whole(libraries, outputs, top and min(top, sys.maxsize), sort)
    # This runs after the program's threads and exit handlers, and before its globals are dropped.
    atexit.register(whole.at_exit)
    _wrap(sys, "excepthook", whole.explain)
    _wrap(_signal, "signal", whole.set_handler)
    _wrap(os, "_exit", whole.exit)
    _wrap(os, "execv", whole.execute)
    _wrap(os, "execve", whole.execute)


def resume(call: str) -> None:
    """Start again, if it is this process that has replaced a program that was being profiled."""
    import json

    _, process_id, arguments = call.split(" ", 2)
    if int(process_id) == os.getpid():
        start(*json.loads(arguments))
        process.reach_numpy_when_imported()


def _wrap(module: object, name: str, wrapper: Callable[..., object]) -> None:
    """`wrapper` gets the original function first. In a forked child, the original is called."""
    original, process_id = getattr(module, name), os.getpid()

    def wrapped(*arguments: object, **keywords: object) -> object:
        if os.getpid() == process_id:
            return wrapper(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    vars(wrapped)["__wrapped__"], wrapped.__doc__ = original, original.__doc__
    if original in os.supports_fd:
        os.supports_fd.add(wrapped)
    setattr(module, name, wrapped)


class _Whole:
    def __init__(
        self, libraries: bool | list[str], outputs: list[str], top: int | None, sort: SortKey | None
    ) -> None:
        self.process = os.getpid()
        self._libraries, self._outputs, self._top, self._sort = libraries, outputs, top, sort
        self._begin()

    def _begin(self) -> None:
        self._profile = profile(libraries=self._libraries)
        # NumPy is left for the program to import, which may first set OMP_NUM_THREADS or sys.path.
        self._profile._start(import_numpy=False, outputs=self._outputs)
        self._catch_sigterm()

    def _catch_sigterm(self) -> None:
        if running := self._profile._running:
            running.catch_sigterm(self._top, self._sort)

    def set_handler(self, original: Callable[..., object], number: int, handler: object) -> object:
        """A server that has shut down puts the default back, and sends itself the signal again."""
        earlier = original(number, handler)
        if number == _signal.SIGTERM:
            self._catch_sigterm()
        return earlier

    def explain(
        self, original: Callable[..., object], kind: type, error: BaseException, trace: Any
    ) -> None:
        if isinstance(error, MemoryError):
            # Under --malloc, there is no room left for the note.
            _native.set_limit(None)
            self._profile._explain(error)
        original(kind, error, trace)
        if sys.version_info < (3, 11) and isinstance(error, MemoryError):
            for note in getattr(error, "__notes__", ()):
                print(note, file=sys.stderr)

    def exit(self, original: Callable[[int], NoReturn], status: int) -> NoReturn:
        try:
            _native.set_limit(None)
            self.finish()
        finally:
            original(status)

    def execute(
        self, original: Callable[..., object], path: Any, argv: Any, env: Any = None
    ) -> None:
        """Report so far, and have the next program go on with the profile, if it is Python."""
        import json

        # `os.execvp` tries each folder of the search path in turn.
        if will_run := isinstance(path, int) or os.access(path, os.X_OK):
            self.finish(f"ndalloc profile: up to where the program replaces itself with {path!r}:")
        arguments = json.dumps([self._libraries, self._outputs, self._top, self._sort])
        call = {process.VARIABLE: f"exec {self.process} {arguments}"}
        try:
            if env is None:
                os.environ.update(call)
                original(path, argv)
            else:
                original(path, argv, {**env, **call})
        finally:
            process.announce()
            if will_run:
                self._begin()

    def at_exit(self) -> None:
        if os.getpid() != self.process:
            return
        # Under --malloc, a program that died at its limit has left no room for the report.
        _native.set_limit(None)
        from contextlib import suppress

        # On a terminal or in one file, the program's output is to come before the report.
        for stream in filter(None, [sys.__stdout__, sys.__stderr__]):
            with suppress(OSError, ValueError):
                stream.flush()
        self.finish()

    def finish(self, heading: str | None = None) -> None:
        if not self._profile._running:
            return
        try:
            self._profile.stop()
            self._present(heading)
        finally:
            _native.Profile.release_sigterm()

    def _present(self, heading: str | None) -> None:
        from contextlib import suppress

        parts = [heading, self._profile._read().text(self._top, self._sort)]
        for output in self._outputs:
            try:
                self._profile.save(output)
            except OSError as error:
                parts.append(f"ndalloc profile: cannot save: {error}")
        # To the real standard error: the program may have replaced or closed `sys.stderr`.
        with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as errors:
            print(*filter(None, parts), sep="\n", file=errors)
        if getattr(sys, "last_type", None) is KeyboardInterrupt:
            # Python dies of SIGINT only if the last source text that it ran ended in this, and our
            # imports have run some since, as `namedtuple` does.
            with suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")
