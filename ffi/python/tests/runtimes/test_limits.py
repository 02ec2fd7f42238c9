"""pandas, Arrow and Numba at a limit. None of them survives every refusal."""

import io

import numpy as np
from sweep import run_sweep, ways

ROWS = 300_000


def pandas_operations():
    import pandas as pd

    frame = pd.DataFrame({"key": np.arange(ROWS)[::-1], "group": np.arange(ROWS) % 999, "x": 1.5})
    objects = frame["key"].astype(object)
    operations = {
        "value_counts": frame["key"].value_counts,
        "unique": lambda: pd.Series(objects.unique()),
        "factorize": lambda: pd.Series(frame["key"].factorize()[0]),
        "groupby": lambda: frame.groupby("key").sum(),
        "merge": lambda: frame.merge(frame, on="key"),
        "duplicated": frame.duplicated,
        "sort": lambda: frame.sort_values(["group", "key"]),
        "rolling": lambda: frame["x"].rolling(9).max(),
        "parquet": lambda: pd.read_parquet(io.BytesIO(frame.to_parquet())),
    }
    return operations, frame.copy, lambda one, other: one.equals(other)


def arrow_operations():
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as csv
    import pyarrow.parquet as pq

    table = pa.table({"key": np.arange(ROWS), "text": np.arange(ROWS).astype(str)})
    text = b"key,x\n" + b"1234567,1\n" * 3 * ROWS

    def parquet():
        pq.write_table(table, file := pa.BufferOutputStream())
        return pq.read_table(pa.BufferReader(file.getvalue()))

    operations = {
        "csv": lambda: csv.read_csv(pa.BufferReader(text)),
        "is_in": lambda: pc.is_in(table["key"], table["key"].chunk(0)),
        "group_by": lambda: table.group_by("key").aggregate([("text", "count")]).sort_by("key"),
        "join": lambda: table.join(table, "key", right_suffix="2").sort_by("key"),
        "encode": table["text"].dictionary_encode,
        "parquet": parquet,
    }
    return operations, lambda: table.take(np.arange(ROWS)), lambda one, other: one.equals(other)


def numba_operations():
    import numba

    data = np.arange(ROWS)

    @numba.njit(parallel=True)
    def totals(data):
        sums = np.zeros(8)
        for index in numba.prange(8):
            sums[index] = data.repeat(index + 1)[-1]
        return sums

    operations = {"prange": lambda: totals(data), "serial": numba.njit(lambda: np.ones(4 * ROWS))}
    return operations, data.copy, np.array_equal


@ways("limit", "heap", "budget", quick=2)
def test_pandas(cap, on_thread, options):
    run_sweep(pandas_operations, cap, on_thread, options)


@ways("limit", "budget", quick=1)
def test_arrow(cap, on_thread, options):
    run_sweep(arrow_operations, cap, on_thread, options)


@ways("limit", "budget", quick=1)
def test_numba(cap, on_thread, options):
    run_sweep(numba_operations, cap, on_thread, options)
