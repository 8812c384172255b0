"""healthy: a server loads its tables, forks, and the parent leaves."""

import os
import sys
import time

from kit import MIB, features, frame

tables = [bytearray(b"t" * MIB) for _ in range(150)]
if os.fork():
    time.sleep(0.4)
    sys.exit()
for number in range(100):
    features(frame(number))
    time.sleep(0.01)
