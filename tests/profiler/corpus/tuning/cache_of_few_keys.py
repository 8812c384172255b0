"""healthy: a memo over sixty keys that come at random."""

import functools
import random

from kit import features, frame


@functools.cache
def table(key):
    return frame(key)


chance = random.Random(1)
for number in range(300):
    features(frame(number) + table(chance.randrange(60)))
