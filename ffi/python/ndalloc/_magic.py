"""`%%ndalloc_profile`, for IPython and Jupyter."""

import argparse
import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ndalloc._profile import profile

NAME = "ndalloc_profile"
# How the line begins into which IPython turns a cell with our magic.
_CALL = f"get_ipython().run_cell_magic({NAME!r}, "


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from IPython.core.error import UsageError

        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")


def register(shell: Any) -> None:
    def run(line: str, cell: str) -> object:
        """Run the cell, and show which of its lines held the memory.

        %%ndalloc_profile [-o FILE] [--library PACKAGE | --all-libraries]

        The options are those of the command `ndalloc profile`.
        """
        with _profiled(shell, line, cell) as (statements, last):
            exec(statements, shell.user_global_ns, shell.user_ns)
            return last and eval(last, shell.user_global_ns, shell.user_ns)

    def await_if_needed(lines: list[str]) -> list[str]:
        """A magic cannot wait, so a cell with a top-level `await` becomes a call that can."""
        if len(lines) == 1 and lines[0].startswith(_CALL):
            line, cell = ast.literal_eval(lines[0].removeprefix(_CALL).strip().removesuffix(")"))
            if shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)):
                module = f"__import__({__name__!r}, fromlist=['run_async'])"
                return [f"await {module}.run_async(get_ipython(), {line!r}, {cell!r})\n"]
        return lines

    if shell is not None:
        shell.register_magic_function(run, "cell", NAME)
        shell.input_transformers_post.append(await_if_needed)


async def run_async(shell: Any, line: str, cell: str) -> object:
    result = None
    with _profiled(shell, line, cell, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) as parts:
        for code in filter(None, parts):
            result = eval(code, shell.user_global_ns, shell.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                result = await result
    return result


@contextmanager
def _profiled(shell: Any, line: str, cell: str, flags: int = 0) -> Iterator[tuple[Any, Any]]:
    """Gives what `_compile` does, with the profile running, and shows the report afterwards."""
    from IPython.display import display
    from IPython.utils.process import arg_split

    from ndalloc._cli.profile import add_recording_options

    parser = _Parser(prog=f"%%{NAME}", add_help=False)
    add_recording_options(parser)
    options = parser.parse_args([word.strip("\"'") for word in arg_split(line)])
    try:
        running = profile(libraries=options.all_libraries or options.library)
    except ValueError as error:
        parser.error(str(error))
    with shell.compile.extra_flags(flags):
        parts = _compile(shell, cell)
    running._start(import_numpy=True, outputs=options.output)
    try:
        yield parts
    except MemoryError as error:
        running._explain(error)
        raise
    finally:
        running.stop()
        display(running)
        for output in options.output:
            running.save(output)


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """The cell's statements, and apart from them the expression that it ends with, if any."""
    # Lines keep their numbers: the magic has one, and IPython drops blank ones at the start.
    blank = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + blank) + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.displayhook.prompt_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = None
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";"):
        last = shell.compile(ast.Expression(tree.body.pop().value), name, "eval")
    return shell.compile(tree, name, "exec"), last
