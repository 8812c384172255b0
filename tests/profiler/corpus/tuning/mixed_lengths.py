"""healthy: lengths vary widely, and none stands alone."""

import random

from kit import minilm, tokens

model, chance = minilm(), random.Random(2)
for _ in range(30):
    model.run(None, tokens(chance.randint(1, 2), chance.randint(8, 200)))
