"""healthy: a cache that is emptied at its bound, and is refilling at the end."""

from kit import features, frame

import inferpool

cache = {}
for number in range(295):
    if len(cache) == 100:
        cache.clear()
    with inferpool.mark("request"):
        cache[number] = features(frame(number, 256))
