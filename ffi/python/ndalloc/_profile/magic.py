"""`%%ndalloc_profile`, for IPython and Jupyter."""

import argparse
import ast
from typing import Any, NoReturn

from ndalloc._profile import profile

NAME = "ndalloc_profile"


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
        return _run(shell, line, cell)

    if shell is not None:
        shell.register_magic_function(run, "cell", NAME)


def _run(shell: Any, line: str, cell: str) -> object:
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
    statements, last = _compile(shell, cell)
    running._start(import_numpy=True, outputs=options.output)
    try:
        exec(statements, shell.user_global_ns, shell.user_ns)
        return last and eval(last, shell.user_global_ns, shell.user_ns)
    except MemoryError as error:
        running._explain(error)
        raise
    finally:
        running.__exit__()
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
