"""healthy: a master loads the model and forks a new worker now and then, as gunicorn does."""

import os
import sys

from kit import minilm, tokens

model = minilm()
for _ in range(5):
    if not os.fork():
        for length in range(16, 28):
            model.run(None, tokens(1, length))
        sys.exit()
    os.wait()
