"""What the command line needs of the system. Each system's module gives the same names."""

import sys

if sys.platform == "win32":
    from ndalloc._os.windows import Family, become, is_executable, python_of
elif sys.platform == "linux":
    from ndalloc._os.linux import Family
    from ndalloc._os.posix import become, is_executable, python_of
else:
    from ndalloc._os.posix import Family, become, is_executable, python_of

__all__ = ["Family", "become", "is_executable", "python_of"]
