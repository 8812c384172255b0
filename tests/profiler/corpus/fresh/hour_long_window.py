"""retained_cache: after a warm-up at the largest size, the cache is kept for an hour."""

import time

from kit import minilm, tokens

import inferpool

inferpool.configure(release_after="3600s")
model = minilm()
model.run(None, tokens(8, 384))
for _ in range(40):
    model.run(None, tokens(1, 16))
    time.sleep(0.05)
