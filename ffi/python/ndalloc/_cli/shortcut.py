"""`ndalloc run` in its usual forms, without argparse, which takes longer than Python's own start.

It prints nothing. Whatever it does not know or finds wrong, it leaves to `parser`, so help and
errors come from there alone. What it imports should import nothing else until that is needed.
"""

from __future__ import annotations

from ndalloc import _children
from ndalloc._cli import program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def try_to_run(words: list[str], python_options: Sequence[str]) -> None:
    """Become the program that these words ask to run, or else return."""
    try:
        if _children.startup_file_is_read() and (options := read(words)):
            options.python_options = python_options
            program.Program.from_options(options).become(program.environment(options))
    except (ValueError, program.UsageError):
        return


def read(words: list[str]) -> program.Options | None:
    """What argparse would make of these words, or None. A bad value raises `ValueError`."""
    if words[:1] != ["run"]:
        return None
    options, words = program.Options(), words[1:]
    while words and words[0].startswith("-"):
        flag, has_value, value = words.pop(0).partition("=")
        if flag in ("--limit", "--serve") and not has_value and words:
            value = words.pop(0)
        if value.startswith("-"):
            return None
        if flag == "--limit":
            options.limit = program.check_limit(value)
        elif flag == "--serve":
            options.serve = program.spell_libraries(value)
        elif flag == "--malloc" and not has_value:
            options.malloc = True
        elif flag in ("-m", "-c") and not has_value and not options.kind:
            options.kind = flag
        else:
            return None
    options.words = words
    return options
