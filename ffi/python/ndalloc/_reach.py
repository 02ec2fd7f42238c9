"""Telling the user which libraries ndalloc serves, and what to do about the others."""

from __future__ import annotations

import sys

from ndalloc import _imports, _native, _small
from ndalloc._linking import USE_MALLOC
from ndalloc._names import BUILT_ON, ON_MALLOC, OUT_OF_REACH, SERVED
from ndalloc._serving import chosen, obstacles

_WHAT_IS_SERVED = {
    "numpy": "its arrays",
    "numba": "the arrays of functions compiled since install()",
    "torch": "its CPU tensors",
    "pyarrow": "its default memory pool",
    "python": "its small objects, and the others once there is a limit or a budget",
}


class Library:
    """One library's line in `reach()`. It is true if the library is served."""

    __slots__ = ("advice", "reason", "served")

    def __init__(self, served: bool, reason: str, advice: str = "") -> None:
        self.served = served
        self.reason = reason
        self.advice = advice

    def __bool__(self) -> bool:
        return self.served

    def __repr__(self) -> str:
        advice = f" To change that, {self.advice}." if self.advice else ""
        return f"{'served' if self.served else 'not served'}: {self.reason}.{advice}"


class Reach(dict[str, Library]):
    """A dictionary that prints a line for each library."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {library!r}" for name, library in self.items())


def reach() -> Reach:
    """For each imported library that ndalloc knows, tell whether its new data is ndalloc's.

    Each value has `served`, the `reason`, and `advice` on what to do, which may be empty.
    """
    known = dict.fromkeys([*SERVED, *BUILT_ON, *ON_MALLOC, *OUT_OF_REACH])
    imported = [name for name in known if sys.modules.get(name) is not None]
    if "numpy" in imported:
        imported.insert(imported.index("numpy") + 1, "small arrays")
    return Reach({name: _describe(name) for name in (*imported, "python")})


def _describe(name: str) -> Library:
    if name in OUT_OF_REACH:
        return Library(False, *OUT_OF_REACH[name])
    if name in ON_MALLOC:
        if _native.is_malloc():
            return Library(True, f"malloc is ndalloc{ON_MALLOC[name]}")
        return Library(
            False, "it allocates with malloc", USE_MALLOC and USE_MALLOC + ON_MALLOC[name]
        )
    if name == "small arrays":
        obstacle = _small.obstacle()
        return (
            Library(False, *obstacle) if obstacle else Library(True, "their calls take short cuts")
        )
    if name in BUILT_ON:
        return _built_on_numpy(name)
    library = _with_own_allocator(name)
    return _checked_pool(library) if name == "pyarrow" else library


def _with_own_allocator(name: str) -> Library:
    obstacle = obstacles.get(name)
    if _native.is_malloc() and (name in ("numpy", "numba") or not obstacle):
        return Library(True, "malloc is ndalloc")
    if obstacle:
        return Library(False, str(obstacle), obstacle.advice)
    if not chosen:
        return Library(False, "ndalloc is not installed", "call ndalloc.install()")
    naming = f"call ndalloc.install([{name!r}]), or give `ndalloc run` --serve auto"
    if name not in chosen:
        return Library(False, "it is not among the libraries that were named", naming)
    if _imports.is_waiting(name) and name in sys.modules:
        return Library(False, "another import hook loaded it", "call ndalloc.install() now")
    return Library(True, _WHAT_IS_SERVED[name])


def _checked_pool(library: Library) -> Library:
    """The program can choose another of Arrow's pools at any time."""
    if not library.served:
        return library
    arrow = sys.modules["pyarrow"]
    try:
        if _native.owns_address(arrow.allocate_buffer(1).address):
            return library
    except MemoryError:
        return library
    return Library(
        False,
        f"it uses its {arrow.default_memory_pool().backend_name} pool",
        "call ndalloc.install(), and not pyarrow.set_memory_pool()",
    )


def _built_on_numpy(name: str) -> Library:
    numpy = _with_own_allocator("numpy")
    if not numpy.served or _native.is_malloc():
        return numpy
    if name != "pandas":
        return Library(True, "its arrays, which are NumPy's")
    columns = "its NumPy columns"
    if sys.modules.get("pyarrow") and _describe("pyarrow"):
        columns = "its NumPy and Arrow columns"
    return Library(True, f"{columns}; its hash tables stay with malloc")
