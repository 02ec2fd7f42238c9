"""The part of `ndalloc profile` that runs in the program's process.

It imports little until the program has ended: a module that is loaded first would be taken for the
program's own of that name, such as `statistics.py`.
"""

from __future__ import annotations

import atexit
import os
import sys

from ndalloc import _native
from ndalloc._profile import profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ndalloc._profile.line import SortKey


def start(
    libraries: bool | list[str], outputs: list[str], top: int | None, sort: SortKey | None
) -> None:
    """Runs before the program."""
    process = os.getpid()
    running = profile(libraries=libraries)
    # NumPy is left for the program to import, which may first set OMP_NUM_THREADS or sys.path.
    running._start(import_numpy=False, outputs=outputs)
    print_exception = sys.excepthook

    def explain(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if os.getpid() == process and isinstance(error, MemoryError):
            # Under --malloc, there is no room left for the note.
            _native.set_limit(None)
            running._explain(error)
        print_exception(kind, error, trace)
        if sys.version_info < (3, 11) and isinstance(error, MemoryError):
            for note in getattr(error, "__notes__", ()):
                print(note, file=sys.stderr)

    sys.excepthook = explain

    # This runs after the program's threads and exit handlers, and before its globals are dropped.
    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            # Under --malloc, a program that died at its limit has left no room for the report.
            _native.set_limit(None)
            running.__exit__()
            _present(running, outputs, top, sort)


def _present(ended: profile, outputs: list[str], top: int | None, sort: SortKey | None) -> None:
    from contextlib import suppress

    for output in outputs:
        try:
            ended.save(output)
        except OSError as error:
            print(f"ndalloc profile: cannot save: {error}", file=sys.__stderr__)
    text = ended._read().text(min(top, sys.maxsize) if top else None, sort)
    # To the real standard output: the program may have replaced or closed `sys.stdout`.
    with suppress(BrokenPipeError):
        if sys.__stdout__ is not None and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        with open(1, "w", errors="backslashreplace", closefd=False) as stdout:
            print(text, file=stdout)
    if getattr(sys, "last_type", None) is KeyboardInterrupt:
        # Python dies of SIGINT only if the last source text that it ran ended in this, and our
        # imports have run some since, as `namedtuple` does.
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
