"""Telling the program in time that it nears its limit, or its container's."""

from __future__ import annotations

import os
import sys
import time

from ndalloc import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A program can fill several MiB in a millisecond, so we look often. A look takes microseconds.
_LOOK_SECONDS = 0.01
_REPEAT_SECONDS = 1.0


def on_pressure(callback: Callable[[float], object], level: float = 0.8) -> Callable[[], None]:
    """Call `callback(pressure())` when that reaches `level`, and each second while it stays there.

    It runs on a thread of its own, here and in each forked child. Call the result to stop it.
    """
    import threading

    if not callable(callback):
        raise TypeError(f"on_pressure() takes a function, not {type(callback).__name__}")
    if not 0 < level <= 1:
        raise ValueError(f"expected a level above 0 and up to 1, such as 0.8, not {level!r}")
    active = [callback]

    def watch() -> None:
        due = 0.0
        while functions := active.copy():
            if (pressure := _native.pressure()) < level:
                due = 0.0
            elif time.monotonic() >= due:
                try:
                    functions[0](pressure)
                except Exception:
                    sys.excepthook(*sys.exc_info())
                due = time.monotonic() + _REPEAT_SECONDS * (_native.pressure() >= level)
            time.sleep(_LOOK_SECONDS)

    def start() -> None:
        import contextvars

        if active:
            # The thread must not inherit a budget or a scope.
            run = contextvars.Context().run
            threading.Thread(target=run, args=[watch], name="ndalloc-pressure", daemon=True).start()

    start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start)
    return active.clear
