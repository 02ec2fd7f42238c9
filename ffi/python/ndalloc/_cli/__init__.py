"""The `ndalloc` command."""

from __future__ import annotations

import sys

from ndalloc._cli import shortcut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def main(python_options: Sequence[str] = ()) -> int:
    try:
        shortcut.try_to_run(sys.argv[1:], python_options)
        from ndalloc._cli import parser

        return parser.main(python_options)
    except KeyboardInterrupt:
        import signal

        # A shell stops its loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise
