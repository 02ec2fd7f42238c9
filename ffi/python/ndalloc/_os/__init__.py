"""What the command line needs of the system. Each system's module gives the same names.

`ndalloc run` waits for these imports, so they load other modules only in the functions that need
them. What only `ndalloc compare` needs is in `family`.
"""

import sys

if sys.platform == "win32":
    from ndalloc._os.windows import become, is_executable, python_of
else:
    from ndalloc._os.posix import become, is_executable, python_of

__all__ = ["become", "is_executable", "python_of"]
