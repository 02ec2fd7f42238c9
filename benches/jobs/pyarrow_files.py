"""Write a month's events as Parquet files, then filter, join, group and sort them in Arrow."""

from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES, ROWS, ACCOUNTS = 8, 600_000, 200_000

rng = np.random.default_rng(8)
kinds = pa.array(["view", "click", "basket", "purchase", "refund"])
accounts = pa.table({"account": np.arange(ACCOUNTS), "country": rng.integers(0, 90, ACCOUNTS)})

with TemporaryDirectory() as folder:
    for number in range(FILES):
        columns = {
            "account": rng.integers(0, ACCOUNTS, ROWS),
            "kind": kinds.take(rng.integers(0, len(kinds), ROWS)),
            "cents": rng.integers(0, 50_000, ROWS),
        }
        pq.write_table(pa.table(columns), f"{folder}/{number}.parquet")
    events = pq.read_table(folder)

events = events.filter(pc.field("kind") != "view").join(accounts, "account")
events = events.append_column("label", pc.utf8_upper(events["kind"]))
totals = events.group_by(["account", "label"]).aggregate([("cents", "sum")])
largest = events.sort_by([("cents", "descending")]).slice(0, 100_000)
print(len(totals), pc.sum(totals["cents_sum"]), pc.sum(largest["cents"]))
