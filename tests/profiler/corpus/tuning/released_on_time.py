"""healthy: the cache goes after the six seconds that were asked for."""

import time

from kit import features, frame

import inferpool

inferpool.configure(release_after="6s")
for number in range(6):
    features(frame(number, 3000))
time.sleep(8)
