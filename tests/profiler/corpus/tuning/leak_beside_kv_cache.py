"""tensor_leak: logits of each token are kept, beside a KV cache that is freed."""

import time

import torch

import inferpool

cache, logits = [torch.zeros(1, 12, 0, 64) for _ in range(12)], []
for _ in range(250):
    with inferpool.mark("token"):
        cache = [torch.cat([layer, torch.ones(1, 12, 1, 64)], 2) for layer in cache]
        logits.append(torch.ones(4000))
del cache
time.sleep(0.6)
