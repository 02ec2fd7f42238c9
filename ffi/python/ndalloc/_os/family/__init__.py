"""What a child process and its descendants use. Each system's module has a `Family`."""

import sys

if sys.platform == "win32":
    from ndalloc._os.family.windows import Family
elif sys.platform == "linux":
    from ndalloc._os.family.linux import Family
else:
    from ndalloc._os.family.posix import Family

__all__ = ["Family"]
