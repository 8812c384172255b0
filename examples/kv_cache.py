"""A KV cache that grows token by token, and takes back rejected draft tokens.

It has the usual shape, (batch, heads, tokens, head size), so it grows along an inner axis.
With `--against-torch` it is also measured against `torch.cat`.
"""

import sys
import time

import numpy as np

import inferpool

BATCH, HEADS, HEAD_SIZE = 1, 8, 64
TOKEN_AXIS = 2
PROMPT_TOKENS, STEPS, DRAFT_TOKENS = 100, 200, 4


def attend(query, keys, values):
    scores = query @ keys.swapaxes(-1, -2) / np.sqrt(HEAD_SIZE)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


def random_tokens(rng, count):
    """Stands in for a model's projections."""
    return rng.standard_normal((BATCH, HEADS, count, HEAD_SIZE), dtype=np.float32)


def decode(pool):
    keys = pool.empty((BATCH, HEADS, 0, HEAD_SIZE), "float32", name="keys")
    values = pool.empty((BATCH, HEADS, 0, HEAD_SIZE), "float32", name="values")
    rng = np.random.default_rng(0)
    for cache in (keys, values):
        cache.append(random_tokens(rng, PROMPT_TOKENS), axis=TOKEN_AXIS)

    for _ in range(STEPS):
        for cache in (keys, values):
            cache.append(random_tokens(rng, DRAFT_TOKENS), axis=TOKEN_AXIS)
            # The last draft token is rejected. That moves nothing, and keeps the capacity.
            cache.truncate(cache.shape[TOKEN_AXIS] - 1, axis=TOKEN_AXIS)
        # Views are made for each step: one that stayed alive would keep the cache from growing.
        context = attend(random_tokens(rng, 1), keys.numpy(), values.numpy())
    return keys, values, context


def measure_against_torch(tokens=5000):
    import torch

    inferpool.install("torch")  # so that one pool counts both ways
    pool, token = inferpool.default_pool(), torch.randn(BATCH, HEADS, 1, HEAD_SIZE)

    def with_append():
        cache = pool.empty((BATCH, HEADS, 0, HEAD_SIZE), "float32")
        for _ in range(tokens):
            cache.append(token, axis=TOKEN_AXIS)
        return cache

    def with_cat():
        cache = torch.empty(BATCH, HEADS, 0, HEAD_SIZE)
        for _ in range(tokens):
            cache = torch.cat([cache, token], dim=TOKEN_AXIS)
        return cache

    for name, grow in (("append", with_append), ("torch.cat", with_cat)):
        pool.reset_peak()
        start = time.perf_counter()
        size = grow().nbytes
        microseconds = (time.perf_counter() - start) / tokens * 1e6
        peak = pool.stats().peak_live_bytes / size
        print(f"{name}: {microseconds:.1f} microseconds a token, peak {peak:.2f} times the cache")


def main():
    pool = inferpool.Pool(limit="64MiB")
    keys, values, _ = decode(pool)
    print(keys, values, sep="\n")
    peak = pool.stats().peak_resident_bytes / 2**20
    print(f"{keys.shape[TOKEN_AXIS]} tokens, peak {peak:.1f} MiB")
    if "--against-torch" in sys.argv:
        measure_against_torch()


if __name__ == "__main__":
    main()
