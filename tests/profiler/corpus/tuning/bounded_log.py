"""healthy: the same log, with a bound."""

import collections

from kit import features, frame

import inferpool

log = collections.deque(maxlen=40)
for number in range(120):
    with inferpool.mark("request"):
        log.append([{"score": score} for score in features(frame(number))[:4].ravel().tolist()])
