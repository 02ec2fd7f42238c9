"""A year of orders: join them to their customers, and report by group, month and customer."""

import numpy as np
import pandas as pd

ORDERS, CUSTOMERS = 3_000_000, 400_000

rng = np.random.default_rng(1)
ids = rng.choice(10**9, CUSTOMERS, replace=False)
customers = pd.DataFrame({"customer": ids, "region": rng.integers(0, 40, CUSTOMERS)})
orders = pd.DataFrame(
    {
        "customer": rng.choice(ids, ORDERS),
        "product": rng.integers(0, 5000, ORDERS),
        "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 365, ORDERS), "D"),
        "count": rng.integers(1, 9, ORDERS),
        "price": rng.lognormal(3, 1, ORDERS),
    }
)

orders = orders.drop_duplicates(["customer", "product", "day"]).merge(customers, on="customer")
orders["total"] = orders["count"] * orders["price"]
orders["month"] = orders["day"].dt.month
orders["share"] = orders["total"] / orders.groupby("customer")["total"].transform("sum")
monthly = orders.pivot_table("total", "region", "month", aggfunc="sum")
products = orders.groupby(["region", "product"]).agg(
    revenue=("total", "sum"), buyers=("customer", "nunique")
)
best = orders[orders["share"] > 0.5].sort_values("total").tail(1000)
print(len(orders), round(monthly.sum().sum()), products["buyers"].sum(), best["product"].sum())
