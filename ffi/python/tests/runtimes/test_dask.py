"""`ndalloc.dask`, on real clusters that listen on loopback alone."""

import contextlib
import logging
import time

import ndalloc
import ndalloc.dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, wait
from support import MIB, isolated

LIMIT = 800 * MIB


def local_cluster(**options):
    return LocalCluster(
        **{"n_workers": 1, "threads_per_worker": 1, **options},
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )


def ignore_lost_heartbeats():
    logging.getLogger("distributed.worker").addFilter(
        lambda record: "scheduler during heartbeat" not in record.getMessage()
    )


@contextlib.contextmanager
def connected(cluster):
    with Client(cluster) as client:
        yield client
        # A worker logs an error if a heartbeat is under way when its cluster closes.
        client.run(ignore_lost_heartbeats)


def owned():
    return ndalloc.owns(np.ones(1000))


def eventually(condition):
    for _ in range(200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it did not happen in 10 s")


def resident():
    return psutil.Process().memory_info().rss


def make_and_drop_temporaries(dask_worker):
    """Take the worker past its threshold for spilling, while it cannot look."""
    count = int(0.76 * LIMIT - resident()) // (4 * MIB)
    return len([np.ones(4 * MIB, np.uint8) for _ in range(count)])


async def spilled_after_a_look(dask_worker):
    await dask_worker.memory_manager.memory_monitor(dask_worker)
    return len(dask_worker.data.slow)


def arrow_is_ours():
    import pyarrow as pa

    return ndalloc.owns(pa.allocate_buffer(1000))


@isolated()
def test_the_plugin_serves_the_libraries_that_it_names():
    with pytest.raises(ValueError, match="no library"):
        ndalloc.dask.Plugin(["numpi"])
    with local_cluster(processes=False) as cluster, connected(cluster) as client:
        client.register_plugin(ndalloc.dask.Plugin(["pyarrow"]))
        assert client.submit(arrow_is_ours).result() and not client.submit(owned).result()


@isolated()
def test_the_plugin_reaches_present_and_future_workers_and_reports():
    with local_cluster() as cluster, connected(cluster) as client:
        assert not client.submit(owned, pure=False).result()
        client.register_plugin(ndalloc.dask.Plugin())
        cluster.scale(2)
        client.wait_for_workers(2)
        workers = list(client.nthreads())
        assert all(client.submit(owned, workers=[w], pure=False).result() for w in workers)
        assert client.submit(arrow_is_ours).result() and not owned()

        held = client.submit(np.ones, MIB, workers=workers[1:])
        wait(held)

        def live():
            metrics = client.scheduler_info()["workers"][workers[1]]["metrics"]
            return metrics.get("ndalloc", {}).get("live_bytes", 0)

        eventually(lambda: live() >= 8 * MIB)


@isolated(NDALLOC_INSTALL="1")
def test_cached_memory_makes_no_worker_spill():
    with (
        local_cluster(memory_limit=LIMIT) as cluster,
        connected(cluster) as client,
    ):

        def run(function, *arguments):
            (answer,) = client.run(function, *arguments).values()
            return answer

        held = client.map(np.ones, range(100_000, 100_010))
        wait(held)
        assert run(owned)
        at_rest = run(resident)

        run(ndalloc.set_idle_time, None)
        run(ndalloc.set_cache_limit, None)
        assert run(make_and_drop_temporaries) > 50
        assert run(spilled_after_a_look) == 0

        # Below the threshold the cache is left for the next task, until the worker rests.
        client.submit(lambda: np.ones(100 * MIB, np.uint8).sum()).result()
        assert run(spilled_after_a_look) == 0
        assert run(resident) > at_rest + 90 * MIB
        run(ndalloc.set_idle_time, 0.2)
        eventually(lambda: run(resident) < at_rest + 20 * MIB)


@isolated()
def test_the_preload_installs():
    with local_cluster(processes=False, preload=["ndalloc.dask"]) as cluster, connected(cluster):
        assert owned()


@isolated()
def test_workers_that_share_a_process_leave_it_as_they_found_it():
    with (
        local_cluster(processes=False, n_workers=2, memory_limit=None) as cluster,
        connected(cluster) as client,
    ):
        first, second = cluster.workers.values()
        client.register_plugin(ndalloc.dask.Plugin())
        client.sync(first.plugin_remove, "ndalloc")
        assert owned() and "ndalloc" not in first.metrics
        client.sync(second.plugin_remove, "ndalloc")
        assert not owned()

        ndalloc.install()
        client.sync(first.plugin_add, ndalloc.dask.Plugin())
        client.sync(first.plugin_remove, "ndalloc")
        assert owned()
