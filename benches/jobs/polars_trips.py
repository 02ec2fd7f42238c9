"""Taxi trips in Polars: a join, windows, groups and a sort."""

import numpy as np
import polars as pl

TRIPS, DRIVERS = 4_000_000, 50_000

rng = np.random.default_rng(7)
drivers = pl.DataFrame({"driver": np.arange(DRIVERS), "fleet": rng.integers(0, 60, DRIVERS)})
trips = pl.DataFrame(
    {
        "driver": rng.integers(0, DRIVERS, TRIPS),
        "minute": rng.integers(0, 525_600, TRIPS),
        "metres": rng.integers(200, 30_000, TRIPS),
    }
)

trips = trips.join(drivers, on="driver").sort("minute", "driver", "metres")
trips = trips.with_columns(
    wait=pl.col("minute").diff().over("driver"),
    cents=300 + pl.col("metres") // 5,
    hour=pl.col("minute") // 60 % 24,
)
hours = trips.group_by("fleet", "hour").agg(pl.col("cents").sum(), pl.col("wait").median())
print(hours["cents"].sum(), hours["wait"].sum(), trips.select("driver", "hour").n_unique())
