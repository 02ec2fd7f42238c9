"""Keeps a Dask worker from spilling or pausing because of memory that ndalloc has only cached."""

from __future__ import annotations

import sys

from ndalloc import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def trim_before_spilling(name: str) -> None:
    """An action for when `distributed` is imported.

    A worker reads its resident memory before it spills or pauses, and again after each key that
    it spills. Above its threshold, that reading now trims first. Below it, the cache stays.
    """
    distributed = sys.modules[name]
    monitor: Any = getattr(getattr(distributed, "system_monitor", None), "SystemMonitor", None)
    read = getattr(monitor, "get_process_memory", None)
    if read is None or read.__module__ == __name__:
        return

    def get_process_memory(self: object) -> Any:
        resident = read(self)
        workers = list(getattr(distributed.Worker, "_instances", ()))
        is_over = any(resident > _threshold(worker) for worker in workers)
        return read(self) if is_over and _native.trim() else resident

    monitor.get_process_memory = get_process_memory


def _threshold(worker: Any) -> Any:
    """The least resident memory at which the worker does anything about it."""
    # A worker that is still starting has no manager.
    manager = getattr(worker, "memory_manager", None)
    if not (manager and manager.memory_limit):
        return float("inf")
    shares = (
        manager.memory_target_fraction,
        manager.memory_spill_fraction,
        manager.memory_pause_fraction,
    )
    return manager.memory_limit * min(filter(None, shares), default=1)
