"""oversized_request: one customer's table has duplicate keys, and its join explodes."""

import numpy as np
import pandas as pd

import inferpool

for customer in range(40):
    with inferpool.mark(f"customer {customer}"):
        keys = np.arange(20_000) % (200 if customer == 17 else 20_000)
        table = pd.DataFrame({"key": keys, "amount": keys * 0.5})
        table.merge(table, on="key").sum()
