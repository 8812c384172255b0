"""outside_growth: a dict of every request, in Python's objects."""

from kit import features, frame

import inferpool

log = []
for number in range(120):
    with inferpool.mark("request"):
        log.append([{"score": score} for score in features(frame(number))[:4].ravel().tolist()])
