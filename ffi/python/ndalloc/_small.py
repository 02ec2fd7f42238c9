"""Serving NumPy, with short cuts for its calls on small arrays."""

import os
import sys

from ndalloc import _imports, _names, _native

VARIABLE = "NDALLOC_SMALL_ARRAYS"

# What the last `install()` asked for.
wanted = True

# For each thing that can keep the short cuts off: the reason, and what to do about it.
_OBSTACLES = {
    "not installed": ("NumPy's allocator is not ndalloc's", "call ndalloc.install()"),
    "switched off": ("they were switched off", f"unset {VARIABLE}, and call ndalloc.install()"),
    "untested": ("this NumPy or Python is untested; they need NumPy 2.0 to 2.6", ""),
    "observed": ("a profile, checked mode or a debugging tool must see each array", ""),
    "tracemalloc": ("tracemalloc must see each array", "call tracemalloc.stop()"),
    "memray": ("memray is imported, and must see each array", ""),
    "old promotion": ("NumPy was told to use its old rules for result types", ""),
}


def install() -> None:
    _native.allow_short_cuts(wanted and _is_allowed())
    _native.install()
    _imports.when_imported("scipy.special._ufuncs", _add_ufuncs)


def obstacle() -> tuple[str, str] | None:
    """Why the short cuts are off, and what to do about it. None if they are on."""
    name = _native.short_cut_obstacle()
    return None if name is None else _OBSTACLES[name]


def _is_allowed() -> bool:
    value = os.environ.get(VARIABLE, "").strip() or "1"
    if (is_on := _names.switch(value)) is None:
        print(f"ndalloc: ignoring {VARIABLE}={value!r}: {_names.SWITCHES}", file=sys.stderr)
    return is_on is not False


def _add_ufuncs(module: str) -> None:
    _native.add_short_cuts(sys.modules[module])
