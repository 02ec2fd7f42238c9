"""Arrow's default pool, and pandas on top of it."""

import io
import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import ndalloc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import PYTHON, RUN, output
from profiles import about, held
from support import MIB, isolated, resident, run_python

RESULTS = """
import ndalloc, pyarrow as pa, pyarrow.compute as pc
table = pa.table({"key": [n % 100 for n in range(10_000)], "one": [1] * 10_000})
doubled = pc.multiply(table["one"], 2)
totals = table.group_by("key").aggregate([("one", "sum")])["one_sum"]
assert totals.to_pylist() == [100] * 100
print(ndalloc.owns(doubled), ndalloc.owns(totals), ndalloc.reach()["pyarrow"].served)
"""
OURS, NOT_OURS = "True True True", "False False False"


def new_buffer_is_ours():
    return ndalloc.owns(pa.allocate_buffer(1000))


def test_it_is_reached_before_its_import_and_after_its_use():
    assert output(*RUN, "-c", RESULTS) == OURS
    printed = output(*PYTHON, "-c", f"{RESULTS}ndalloc.install(){RESULTS}")
    assert printed.splitlines() == [NOT_OURS, OURS]


def test_a_pool_that_the_user_chose_is_left_alone():
    assert output(*RUN, "--malloc", "-c", RESULTS) == OURS
    for options in [], ["--malloc"]:
        chosen = output(*RUN, *options, "-c", RESULTS, ARROW_DEFAULT_MEMORY_POOL="mimalloc")
        assert chosen == NOT_OURS
    assert output(*RUN, "-c", RESULTS, ARROW_DEBUG_MEMORY_POOL="abort") == NOT_OURS


@isolated()
def test_reach_notices_another_pool():
    ndalloc.install()
    pa.set_memory_pool(pa.system_memory_pool())
    assert not new_buffer_is_ours() and "system pool" in ndalloc.reach()["pyarrow"].reason


@isolated()
def test_an_unknown_release_is_left_alone_and_warns_only_if_it_is_named():
    pa.__version__ = "99.0.0"
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        ndalloc.install(["pyarrow"])
    assert len(seen) == 1 and "99.0.0" in str(seen[0].message)
    line = ndalloc.reach()["pyarrow"]
    assert not (new_buffer_is_ours() or line.served) and "99.0.0" in line.reason
    unnamed = f"import ndalloc, pyarrow; pyarrow.__version__ = '99'; ndalloc.install(){RESULTS}"
    assert output(*PYTHON, "-c", unnamed) == NOT_OURS


@isolated(NDALLOC_CHECK="1")
def test_buffers_outlive_every_switch_and_the_pool_s_figures_stay_true():
    draw, pool, buffers = random.Random(1), pa.default_memory_pool(), []
    start, sizes = pool.bytes_allocated(), (0, 64, 4096, 64 * 999, 3 * MIB)
    for switch in [int, ndalloc.install, ndalloc.uninstall] * 4:
        switch()
        calls = pool.num_allocations() if hasattr(pool, "num_allocations") else None
        buffers += [pa.allocate_buffer(size, resizable=True) for size in sizes]
        assert ndalloc.owns(buffers[-1]) == (switch is ndalloc.install)
        assert calls is None or pool.num_allocations() >= calls + 4
        for buffer in draw.sample(buffers, len(buffers) // 2):
            kept = np.frombuffer(buffer, np.uint8)[:] = draw.randrange(256)
            length = min(buffer.size, size := draw.choice(sizes))
            buffer.resize(size, shrink_to_fit=True)
            assert (np.frombuffer(buffer, np.uint8)[:length] == kept).all()
            assert buffer.address % 64 == 0
        del buffer, buffers[::3]
        assert pool.max_memory() >= pool.bytes_allocated() == start + sum(map(len, buffers))
    buffers.clear()
    assert pool.bytes_allocated() == start
    ndalloc.check()


@isolated()
def test_switching_and_forking_while_arrow_s_threads_work():
    table = pa.table({"key": np.arange(200_000) % 1000, "text": ["some words"] * 200_000})

    def round_trip(_):
        pq.write_table(table, file := io.BytesIO(), row_group_size=20_000)
        counts = pq.read_table(file).group_by("key").aggregate([("text", "count")])
        return set(counts["text_count"].to_pylist())

    with ThreadPoolExecutor(2) as threads:
        trips = [threads.submit(round_trip, number) for number in range(10)]
        while not trips[-1].done():
            ndalloc.install(), ndalloc.set_limit("10GB"), ndalloc.trim()
            ndalloc.set_limit(None), ndalloc.uninstall(), ndalloc.install()
            wait(trips, timeout=0.002)
    assert [trip.result() for trip in trips] == [{200}] * 10
    warnings.simplefilter("ignore", DeprecationWarning)
    if not (child := os.fork()):
        os._exit(not (round_trip(0) == {200} and new_buffer_is_ours()))
    assert os.waitpid(child, 0)[1] == 0


@isolated()
def test_release_unused_returns_our_memory():
    ndalloc.install()
    ndalloc.set_idle_time(None)
    column = pa.repeat(1.5, 10 * MIB)
    assert ndalloc.stats().live_bytes >= 80 * MIB
    before = resident()
    del column
    pa.default_memory_pool().release_unused()
    assert resident() < before - 70 * MIB


@pytest.mark.parametrize("options", [[], ["--malloc"]], ids=str)
def test_a_limit_counts_it_and_raises_after_the_call(options):
    source = """if True:
        import ndalloc, pyarrow as pa
        buffer = pa.allocate_buffer(1000, resizable=True)
        memoryview(buffer).cast("B")[:] = b"x" * 1000
        try:
            buffer.resize(200 << 20)
        except MemoryError as error:
            print(ndalloc.owns(buffer), buffer[:1000] == b"x" * 1000, error)
    """
    printed = output(*RUN, *options, "--limit", "100MiB", "-c", source)
    assert printed.startswith("True True ndalloc's limit of 100.0 MiB was passed by 1")


@isolated()
def test_pandas_reads_parquet_into_our_heap():
    import pandas as pd

    frame = pd.DataFrame({"text": [f"row {number:20}" for number in range(200_000)]})
    stored = frame.astype("string[pyarrow]").to_parquet()
    ndalloc.install()
    read = pd.read_parquet(io.BytesIO(stored), dtype_backend="pyarrow")
    assert ndalloc.stats().live_bytes > 4 * MIB and ndalloc.owns(pa.array(read["text"]))
    assert "NumPy and Arrow columns" in ndalloc.reach()["pandas"].reason


def test_pandas_indexes_take_about_what_they_take_on_stock():
    def growth(install):
        source = f"""
            import ndalloc, numpy as np, pandas as pd, support
            before = support.resident()
            {install}
            indexes = [pd.Index(np.arange(600_000)[::-1] % 50) for _ in range(10)]
            assert not any(index.is_unique for index in indexes)
            tables = [pd._libs.hashtable.Int64HashTable(2_000_000) for _ in range(4)]
            for table in tables:
                table.map_locations(np.arange(100))
            print(support.resident() - before)
        """
        return int(run_python(source))

    assert growth("ndalloc.install()") < 1.2 * growth("") + 16 * MIB


@isolated()
def test_a_profile_has_the_size_of_a_buffer_from_its_request():
    ndalloc.install()
    pa.repeat(1, 10)
    with ndalloc.profile() as p:
        _column = pa.repeat(1, 5 * MIB)
    assert held(p, "_column =") == about(40, 0)
