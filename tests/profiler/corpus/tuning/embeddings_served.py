"""healthy: the same service, which keeps nothing."""

from kit import minilm, tokens

model = minilm()
for number in range(60):
    model.run(None, tokens(1, 24 + number % 7 * 8))
