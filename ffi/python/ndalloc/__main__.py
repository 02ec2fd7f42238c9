"""`python -m ndalloc`."""

import sys

from ndalloc._cli import main


def _python_options() -> list[str]:
    """The options that stood before `-m ndalloc`, however that was spelled."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if before[-1:] == ["ndalloc"]:
        before[-2:] = ["".join(before[-2:])]
    if not before or not before[-1].endswith("mndalloc"):
        return []
    last = before.pop().removesuffix("mndalloc")
    return before if last == "-" else [*before, last]


if __name__ == "__main__":
    sys.exit(main(_python_options()))
