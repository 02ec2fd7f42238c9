"""Which libraries this process serves."""

from __future__ import annotations

import sys

from ndalloc import _imports, _linking, _native, _small, _spilling
from ndalloc._linking import Obstacle
from ndalloc._names import EVERYTHING, SERVED, Choice

# What `install()` has asked for since the last `uninstall()`.
chosen: set[str] = set()

# Why each library that we have tried and left alone was left alone.
obstacles: dict[str, Obstacle] = {}

# Whoever takes an item links that library, so that two threads do not both.
_unlinked = {
    "numba": _linking.numba,
    "torch": _linking.torch,
    "pyarrow": _linking.pyarrow,
    "python": _linking.python,
}


def begin(choice: Choice) -> None:
    """Serve these libraries too, each as soon as it is imported."""
    _imports.when_imported("memray", _native.serve_memray)
    _imports.when_imported("distributed", _spilling.trim_before_spilling)
    chosen.update(choice)
    for name in choice:
        if name == "python":
            _serve(name)
        else:
            _imports.when_imported(name, _serve)


def reach_tensors() -> None:
    """Let a scope's heap take PyTorch's tensors, whether or not PyTorch is served elsewhere."""
    if "torch" in _unlinked:
        _imports.when_imported("torch", _serve)
    if obstacle := obstacles.get("torch"):
        _warn(f"PyTorch's tensors will not be in this ndalloc.Heap: {obstacle}")


def end() -> None:
    _imports.cancel()
    _native.uninstall()
    chosen.clear()
    for name in SERVED:
        _native.serve(name, False)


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
    _native.serve(name, name in chosen and name not in obstacles)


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
    if name == "numba" or (name != "python" and name in chosen and chosen != EVERYTHING):
        version = getattr(sys.modules[name], "__version__", "")
        _warn(f"ndalloc leaves {name} {version} with its own allocator: {obstacle}")


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, RuntimeWarning, stacklevel=1)
