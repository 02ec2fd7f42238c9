"""A web log: read it from CSV, clean its strings, store it as Parquet, and count from that."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

ROWS = 800_000

rng = np.random.default_rng(2)
pages = [f"/Shop/{n % 50}/Item-{n}?ref=mail" for n in range(30_000)]
visits = zip(*(rng.integers(0, top, ROWS).tolist() for top in (90_000, 30_000, 900)), strict=True)

with TemporaryDirectory() as name:
    text, stored = Path(name, "log.csv"), Path(name, "log.parquet")
    with text.open("w") as file:
        file.write("user,page,ms\n")
        file.writelines(f" user{user}@example.org,{pages[n]},{ms}\n" for user, n, ms in visits)
    log = pd.read_csv(text)
    log["user"] = log["user"].str.strip().str.removesuffix("@example.org")
    log["page"] = log["page"].str.lower().str.replace(r"\?.*", "", regex=True)
    log["visit"] = log["user"] + log["page"]
    log.to_parquet(stored)
    log = pd.read_parquet(stored)

slow = log[log["page"].str.contains("/shop/1")].groupby("page")["ms"].median()
print(log["visit"].nunique(), log["user"].value_counts().max(), slow.sum())
