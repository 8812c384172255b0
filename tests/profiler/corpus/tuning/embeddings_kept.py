"""tensor_leak: every answer's hidden states stay in a list."""

from kit import minilm, tokens

model, answers = minilm(), []
for number in range(60):
    answers.append(model.run(None, tokens(1, 40 + number % 7))[0])
