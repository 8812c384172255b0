"""A join, a grouping and a rolling mean, and a trip through CSV."""

import numpy as np
import pandas as pd

random = np.random.default_rng(4)
sales = pd.DataFrame(
    {"shop": random.integers(0, 500, 1_500_000), "price": random.random(1_500_000)}
)
shops = pd.DataFrame({"shop": range(500), "region": [f"region {n % 7}" for n in range(500)]})
sales = sales.merge(shops).sort_values("price")
sales["trend"] = sales["price"].rolling(100).mean()
print(sales.groupby("region").agg({"price": "sum", "trend": "median"}).to_csv())
sales.head(30_000).to_csv("sales.csv")
print(pd.util.hash_pandas_object(pd.read_csv("sales.csv")).sum())
