"""healthy: models are loaded one by one, and then all dropped."""

import time

from kit import minilm, tokens

models = []
for _ in range(6):
    models.append(minilm())
    models[-1].run(None, tokens(1, 16))
models.clear()
time.sleep(1)
