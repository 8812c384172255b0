"""healthy: a batch job gathers rows, writes them out and goes on."""

import os
import time
from pathlib import Path

from kit import features, frame

rows = []
for number in range(100):
    rows += [bytes(line) for line in features(frame(number))]
    time.sleep(0.005)
with Path(os.devnull).open("wb") as file:
    file.writelines(rows)
rows.clear()
time.sleep(1)
