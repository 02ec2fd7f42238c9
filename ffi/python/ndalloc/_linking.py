"""Linking each library to our allocator, once it is imported. `src/reach` has the other half.

Each function is called at most once, and raises `Obstacle` if it has to leave the library alone.
"""

import os
import sys

from ndalloc import _native

# The oldest and the newest release that `tests/matrix` runs. We rely on functions that neither
# library promises to keep, so a release outside this range is not touched.
TORCH_RELEASES = (2, 1), (2, 16)
ARROW_RELEASES = (14,), (27,)

USE_MALLOC = "use `ndalloc run --malloc`" if _native.CAN_REDIRECT else ""


class Obstacle(Exception):
    """Why a library is left alone, and what the user can do about it."""

    def __init__(self, reason: str, advice: str = USE_MALLOC) -> None:
        super().__init__(reason)
        self.advice = advice


def numba() -> None:
    """Reaches the functions that are compiled or loaded from now on."""
    from importlib import import_module

    function = "MemInfo_alloc_aligned"
    if import_module("numba.core.config").NRT_STATS:
        raise Obstacle(
            "NUMBA_NRT_STATS would count the release of our arrays but not their allocation",
            "unset NUMBA_NRT_STATS",
        )
    add_symbol = import_module("llvmlite.binding").add_symbol
    functions = import_module("numba.core.runtime._nrt_python").c_helpers
    ours = _native.numba_allocator(functions["get_api"], functions[function])
    if ours is None:
        raise Obstacle("its record of an array is not laid out as expected")
    # Numba gives its table to the linker once, at the first compilation: that may be yet to come.
    functions[function] = ours
    add_symbol(f"NRT_{function}", ours)


def torch() -> None:
    _check_system()
    module = sys.modules["torch"]

    def exercise() -> object:
        return module.UntypedStorage(64, device="cpu")

    try:
        _check_release(module.__version__, *TORCH_RELEASES)
        if not _native.link_torch(module._C.__file__, exercise):
            raise Obstacle("this build does not call its allocator as expected")
    except Obstacle:
        if not _native.is_malloc():
            raise
        if not _native.owns_address(module.UntypedStorage(64, device="cpu").data_ptr()):
            raise Obstacle("this build has an allocator of its own", "") from None


def pyarrow() -> None:
    _check_system()
    module = sys.modules["pyarrow"]
    chosen = os.environ.get("ARROW_DEFAULT_MEMORY_POOL")
    if _native.is_malloc() and _arrow_defaults_to_malloc():
        return
    if chosen:
        raise Obstacle(f"ARROW_DEFAULT_MEMORY_POOL chooses {chosen!r}", "unset that variable")
    if os.environ.get("ARROW_DEBUG_MEMORY_POOL", "none") not in ("", "none"):
        raise Obstacle("ARROW_DEBUG_MEMORY_POOL checks its own blocks", "unset that variable")
    _check_release(module.__version__, *ARROW_RELEASES)
    if not _native.link_arrow(module.lib.__file__):
        raise Obstacle("the memory pool of this build is not laid out as expected")


def _arrow_defaults_to_malloc() -> bool:
    return bool(sys.modules["pyarrow"].default_memory_pool().backend_name == "system")


def python() -> None:
    # Only CPython's own allocator counts its blocks, and a free-threaded build never uses that.
    if "t" in getattr(sys, "abiflags", "") or not sys.getallocatedblocks():
        raise Obstacle("this interpreter does not keep its objects in arenas", "")
    if not _native.link_python():
        raise Obstacle("this interpreter has no hook for its arenas", "")


def _check_system() -> None:
    if not _native.CAN_REDIRECT:
        raise Obstacle("ndalloc reaches its allocator only on Linux with glibc")


def _check_release(version: str, oldest: tuple[int, ...], newest: tuple[int, ...]) -> None:
    parts = version.split(".")[: len(oldest)]
    if not (all(map(str.isdecimal, parts)) and oldest <= tuple(map(int, parts)) <= newest):
        first, last = (".".join(map(str, release)) for release in (oldest, newest))
        raise Obstacle(
            f"ndalloc was tested with {first} to {last}, and this is {version}",
            f"use one of those or a newer ndalloc, or {USE_MALLOC}",
        )
