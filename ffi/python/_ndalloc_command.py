"""The entry point of the command `ndalloc`.

It stands outside the package, so that a plain `ndalloc run work.py` does not load the package
twice: once here, and again in the Python that replaces this one.
"""

import os
import sys


def main() -> int:
    words = sys.argv[2:]
    if sys.argv[1:2] == ["run"] and _is_for_python(words) and hasattr(sys, "_ndalloc_startup"):
        variables = {**os.environ, "NDALLOC_INSTALL": "1"}
        try:  # noqa: SIM105, as contextlib is slow to import
            os.execve(sys.executable, [sys.executable, *words], variables)
        except OSError:
            # `_cli` tries again, and reports the error.
            pass
    from ndalloc import _cli

    return _cli.main()


def _is_for_python(words: list[str]) -> bool:
    """Tell whether `_cli` would replace this process with `python` and just these words."""
    if os.name != "posix" or not words:
        return False
    first = words[0]
    if first in ("-m", "-c"):
        return len(words) > 1 and not words[1].startswith("-")
    # An executable file may be a native program, whatever its name.
    return first.endswith(".py") and not first.startswith("-") and not os.access(first, os.X_OK)
