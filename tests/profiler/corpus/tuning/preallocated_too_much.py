"""retained_cache: far more is pre-allocated than any request needs."""

import time

from kit import features, frame

import inferpool

inferpool.configure(prealloc="256MiB")
for number in range(100):
    features(frame(number))
    time.sleep(0.01)
