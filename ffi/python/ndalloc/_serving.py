"""Which libraries this process serves."""

from __future__ import annotations

import sys

from ndalloc import _imports, _linking, _native, _small
from ndalloc._linking import Obstacle
from ndalloc._names import SERVED, Choice

# What `install()` has asked for since the last `uninstall()`.
chosen: Choice = {}

# Why each library that we have tried and left alone was left alone.
obstacles: dict[str, Obstacle] = {}

# Whoever takes an item links that library, so that two threads do not both.
_unlinked = {
    "numba": _linking.numba,
    "torch": _linking.torch,
    "pyarrow": _linking.pyarrow,
    "pandas": _linking.pandas,
    "python": _linking.python,
}


def begin(choice: Choice) -> None:
    """Serve these libraries too, each as soon as it is imported."""
    _imports.when_imported("memray", _native.serve_memray)
    for name, named in choice.items():
        chosen[name] = named or chosen.get(name, False)
        if name == "python":
            _serve(name)
        else:
            _imports.when_imported(name, _serve)


def end() -> None:
    _imports.cancel()
    _native.uninstall()
    chosen.clear()
    for name in SERVED:
        _native.serve(name, False, False)


def _serve(name: str) -> None:
    """This runs inside the program's own `import`, which must not fail because of us."""
    if name == "numpy":
        return _serve_numpy()
    if link := _unlinked.pop(name, None):
        try:
            link()
        except Obstacle as obstacle:
            _leave_alone(name, obstacle)
        except Exception as error:
            _leave_alone(name, Obstacle(f"it is not the one expected ({error!r})"))
    _native.serve(name, name in chosen and name not in obstacles, chosen.get(name, False))


def _serve_numpy() -> None:
    try:
        _small.install()
        obstacles.pop("numpy", None)
    except (ImportError, RuntimeError) as error:
        obstacles["numpy"] = Obstacle(str(error))
        _warn(f"ndalloc is not in use: {error}")


def _leave_alone(name: str, obstacle: Obstacle) -> None:
    obstacles[name] = obstacle.with_traceback(None)
    # Others may be imported by a program that hardly uses them, so only `reach()` tells of those.
    # What is at stake for the interpreter and for pandas is huge pages alone.
    if name == "numba" or (chosen.get(name) and name in ("torch", "pyarrow")):
        version = getattr(sys.modules[name], "__version__", "")
        _warn(f"ndalloc leaves {name} {version} with its own allocator: {obstacle}")


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, RuntimeWarning, stacklevel=1)
