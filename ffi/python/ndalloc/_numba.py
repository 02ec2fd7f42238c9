"""Linking the code that Numba compiles to our allocator. `src/numba.rs` has the other half."""

import sys

from ndalloc import _native

_FUNCTION = "MemInfo_alloc_aligned"

# Whoever takes its one item links, so that two threads do not both, and a warning comes once.
_turn = {"link": True}


def link() -> None:
    """Have the functions that are compiled or loaded from now on call us. Numba is imported."""
    if _turn.pop("link", False) and (obstacle := _try_to_link()):
        import warnings

        version = getattr(sys.modules["numba"], "__version__", "")
        message = f"ndalloc leaves the arrays of Numba {version} to Numba: {obstacle}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _try_to_link() -> str | None:
    from importlib import import_module

    try:
        if import_module("numba.core.config").NRT_STATS:
            return "NUMBA_NRT_STATS would count their release but not their allocation"
        add_symbol = import_module("llvmlite.binding").add_symbol
        functions = import_module("numba.core.runtime._nrt_python").c_helpers
        ours = _native.numba_allocator(functions["get_api"], functions[_FUNCTION])
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        return f"its runtime is not the one expected ({error!r})"
    if ours is None:
        return "its record of an array is not laid out as expected"
    # Numba gives its table to the linker once, at the first compilation: that may be yet to come.
    functions[_FUNCTION] = ours
    add_symbol(f"NRT_{_FUNCTION}", ours)
    return None
