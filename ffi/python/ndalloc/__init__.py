"""A memory allocator for arrays: it keeps memory while you work and returns it when you rest.

Call `install()` once; NumPy, Numba, PyTorch and Arrow use it from then on. Importing the package
changes nothing.
"""

# Every process that uses ndalloc pays for this import, so it loads neither NumPy nor `typing`.

from ndalloc._budget import budget
from ndalloc._include import get_include
from ndalloc._install import (
    install,
    is_installed,
    load_ipython_extension,
    uninstall,
    unload_ipython_extension,
)
from ndalloc._native import (
    Heap,
    OverBudget,
    SizeStats,
    Stats,
    ThreadStats,
    __version__,
    check,
    empty,
    from_scalar,
    pinned_bytes,
    pressure,
    reset_peak,
    set_cache_limit,
    set_helper_thread,
    set_huge_pages,
    set_idle_time,
    set_limit,
    stats,
    stats_by_size,
    thread_stats,
    trim,
    zeros,
)
from ndalloc._owns import owns
from ndalloc._pressure import on_pressure
from ndalloc._profile import profile
from ndalloc._reach import reach
from ndalloc._scope import scope

__all__ = [
    "Heap",
    "OverBudget",
    "SizeStats",
    "Stats",
    "ThreadStats",
    "__version__",
    "budget",
    "check",
    "empty",
    "from_scalar",
    "get_include",
    "install",
    "is_installed",
    "load_ipython_extension",
    "on_pressure",
    "owns",
    "pinned_bytes",
    "pressure",
    "profile",
    "reach",
    "reset_peak",
    "scope",
    "set_cache_limit",
    "set_helper_thread",
    "set_huge_pages",
    "set_idle_time",
    "set_limit",
    "stats",
    "stats_by_size",
    "thread_stats",
    "trim",
    "uninstall",
    "unload_ipython_extension",
    "zeros",
]
