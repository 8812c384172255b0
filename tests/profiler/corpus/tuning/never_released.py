"""retained_cache: release is turned off, and the traffic stops."""

import time

from kit import features, frame

import inferpool

inferpool.configure(release_after="never")
for number in range(6):
    features(frame(number, 3000))
time.sleep(1.5)
