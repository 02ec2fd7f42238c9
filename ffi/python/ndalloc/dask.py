"""ndalloc in the workers of a Dask cluster.

Either call `client.register_plugin(ndalloc.dask.Plugin())`, or start the workers with
`--preload ndalloc.dask`. Each worker needs the package installed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

from distributed import Worker, WorkerPlugin

import ndalloc
from ndalloc import _names

if TYPE_CHECKING:
    from collections.abc import Iterable

__all__ = ["Plugin", "dask_setup"]

# Workers can share a process. These are the ones that keep ndalloc installed in this one; there are
# none if the program had installed it itself.
_installed_for: WeakSet[Worker] = WeakSet()


class Plugin(WorkerPlugin):
    """Installs ndalloc in every worker, present and future, and adds the metric "ndalloc".

    `libraries` is as for `ndalloc.install()`.
    """

    name = "ndalloc"
    idempotent = True

    _libraries: str | None = None

    def __init__(self, libraries: str | Iterable[str] | None = None) -> None:
        # A wrong name is an error here, in the client, and not in every worker.
        if (choice := _names.choose(libraries)) != _names.EVERYTHING:
            self._libraries = _names.spell(choice)

    def setup(self, worker: Worker) -> None:
        if _installed_for or not ndalloc.is_installed():
            _installed_for.add(worker)
        ndalloc.install(self._libraries)
        worker.metrics[self.name] = _figures

    def teardown(self, worker: Worker) -> None:
        worker.metrics.pop(self.name, None)
        if worker in _installed_for:
            _installed_for.remove(worker)
            if not _installed_for:
                ndalloc.uninstall()


async def dask_setup(worker: Worker) -> None:
    """What Dask calls when this module is a worker's preload."""
    if not isinstance(worker, Worker):
        raise TypeError(f"ndalloc.dask is a preload for workers, not a {type(worker).__name__}")
    await worker.plugin_add(Plugin(), catch_errors=False)


def _figures(worker: Worker) -> dict[str, int | None]:
    return ndalloc.stats().as_dict()
