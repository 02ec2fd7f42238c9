"""Running code as soon as a module has been imported, without importing it."""

from __future__ import annotations

import sys

# `typing` would take longer to import than the rest of the package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, Callable[[str], None]] = {}


def when_imported(name: str, action: Callable[[str], None]) -> None:
    """Call `action(name)` once the top-level module `name` is imported: now, if it already is.

    It replaces any action that is waiting for that module.
    """
    _waiting[name] = action
    # It is never removed: a thread that is walking the list would skip another finder.
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if sys.modules.get(name) is not None:
        # This waits if another thread is still importing it.
        __import__(name)
        _act(name)


def is_waiting(name: str) -> bool:
    return name in _waiting


def cancel() -> None:
    """Forget every action that is waiting."""
    _waiting.clear()


def _act(name: str) -> None:
    if action := _waiting.pop(name, None):
        action(name)


class _Finder:
    """Finds what the finders behind it would, and puts a `_Loader` around the loader."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a loader until the module runs, so that the module keeps no trace of it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _act(self._spec.name)
