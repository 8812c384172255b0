"""A KV cache that grows token by token, and takes back rejected draft tokens.

The sequence is the first axis, so a new token goes at the end of the buffer and
nothing before it is copied.
"""

import numpy as np

import inferpool

HEADS, HEAD_SIZE = 8, 64
PROMPT_TOKENS, STEPS, DRAFT_TOKENS = 100, 200, 4


def attend(query, keys, values):
    scores = np.einsum("hd,thd->ht", query, keys) / np.sqrt(HEAD_SIZE)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.einsum("ht,thd->hd", weights / weights.sum(axis=1, keepdims=True), values)


def random_tokens(rng, count):
    """Stands in for a model's projections."""
    return rng.standard_normal((count, HEADS, HEAD_SIZE), dtype=np.float32)


pool = inferpool.Pool(limit="64MiB")
keys = pool.empty((0, HEADS, HEAD_SIZE), "float32", name="keys")
values = pool.empty((0, HEADS, HEAD_SIZE), "float32", name="values")

rng = np.random.default_rng(0)
keys.append(random_tokens(rng, PROMPT_TOKENS))
values.append(random_tokens(rng, PROMPT_TOKENS))

for _ in range(STEPS):
    for cache in (keys, values):
        cache.append(random_tokens(rng, DRAFT_TOKENS))
        # The last draft token is rejected. Shrinking keeps the capacity.
        cache.resize((cache.shape[0] - 1, HEADS, HEAD_SIZE))
    # Views are made for each step: one that stayed alive would keep the cache from growing.
    context = attend(random_tokens(rng, 1)[0], keys.numpy(), values.numpy())

for tensor in pool.tensors():
    print(tensor)
print(f"{keys.shape[0]} tokens, peak {pool.stats().peak_resident_bytes / 2**20:.1f} MiB")
