"""A memory allocator for NumPy: it keeps memory while you work and returns it when you rest.

Call `install()` once; arrays made from then on use it. Importing the package changes nothing.
"""

# Every process that uses ndalloc pays for this import, so it loads neither NumPy nor `typing`.

from ndalloc._include import get_include
from ndalloc._install import install, uninstall
from ndalloc._native import (
    Stats,
    __version__,
    check,
    empty,
    from_scalar,
    owns,
    reset_peak,
    set_cache_limit,
    set_helper_thread,
    set_huge_pages,
    set_idle_time,
    set_limit,
    stats,
    trim,
    zeros,
)
from ndalloc._profile import profile
from ndalloc._scope import scope

__all__ = [
    "Stats",
    "__version__",
    "check",
    "empty",
    "from_scalar",
    "get_include",
    "install",
    "owns",
    "profile",
    "reset_peak",
    "scope",
    "set_cache_limit",
    "set_helper_thread",
    "set_huge_pages",
    "set_idle_time",
    "set_limit",
    "stats",
    "trim",
    "uninstall",
    "zeros",
]
