"""oversized_request: one batch of long texts among short ones."""

from kit import minilm, tokens

model = minilm()
for shape in [(1, 24)] * 25 + [(6, 320)] + [(1, 24)] * 10:
    model.run(None, tokens(*shape))
