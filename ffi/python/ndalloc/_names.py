"""The libraries that ndalloc knows, and reading a user's choice among them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Set

# Those that have an allocator for us to serve, by the name of their module.
SERVED = "numpy", "numba", "torch", "pyarrow", "python"

# Naming one of these names what holds its data.
BUILT_ON = {
    "pandas": ("numpy", "pyarrow"),
    "scipy": ("numpy",),
    "sklearn": ("numpy",),
    "skimage": ("numpy",),
    "xarray": ("numpy",),
    "awkward": ("numpy",),
    "pytensor": ("numpy", "numba"),
}

# Those that only `--malloc` serves, and what else they need.
ON_MALLOC = {
    "onnxruntime": "; also set enable_cpu_mem_arena = False in its SessionOptions",
    "jax": "",
    "PIL": "",
}

# Why each of these is never served, and what to do.
OUT_OF_REACH = {
    "polars": ("its allocator is built in, and cannot be replaced", ""),
    "duckdb": ("its allocator is built in", "cap it with its own SET memory_limit"),
}

_SPELLINGS = {
    "pytorch": "torch",
    "arrow": "pyarrow",
    "pillow": "pil",
    "scikit-learn": "sklearn",
    "scikit-image": "skimage",
}

# The libraries to serve.
Choice = frozenset[str]

EVERYTHING = Choice(SERVED)


def choose(libraries: str | Iterable[str] | None) -> Choice:
    """Read names, which may also stand in one string, with commas or spaces between them."""
    if libraries is None:
        return EVERYTHING
    expected = "libraries is None, or names such as ['numpy', 'torch']"
    try:
        text = libraries if isinstance(libraries, str) else " ".join(libraries)
    except TypeError:
        raise TypeError(f"{expected}, not {libraries!r}") from None
    choice = Choice()
    for word in text.lower().replace(",", " ").split():
        name = _SPELLINGS.get(word, word)
        if name == "auto":
            choice = EVERYTHING
        elif name in OUT_OF_REACH:
            raise ValueError(f"ndalloc cannot serve {name}: {OUT_OF_REACH[name][0]}")
        elif name in map(str.lower, ON_MALLOC):
            raise ValueError(f"only `ndalloc run --malloc` serves {word}")
        elif name in SERVED or name in BUILT_ON:
            choice |= set(BUILT_ON.get(name, [name]))
        else:
            known = ", ".join(dict.fromkeys([*SERVED, *BUILT_ON]))
            raise ValueError(f"ndalloc knows no library {word!r}; it knows {known}")
    if not choice:
        raise ValueError(f"{expected}, but it is empty")
    return choice


def spell(choice: Set[str]) -> str:
    """The value of NDALLOC_INSTALL that makes this choice."""
    return "1" if choice == EVERYTHING else ",".join(sorted(choice))


SWITCHES = "expected 1 or 0 (or on, off, true, false, yes, no)"


def switch(value: str) -> bool | None:
    """Read a variable that is on or off. None if it says neither."""
    word = value.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    return False if word in ("0", "false", "no", "off") else None
