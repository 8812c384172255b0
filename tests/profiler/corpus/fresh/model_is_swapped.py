"""healthy: a service loads a new model now and then, and drops the old one."""

from kit import minilm, tokens

model = minilm()
for number in range(1, 70):
    if number % 20 == 0:
        model = minilm()
    model.run(None, tokens(1, 32))
