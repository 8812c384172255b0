"""A decoder runs dense layers, and then reserves a long context of which it uses the start."""

import torch

activations = torch.ones(12_000_000)
for _ in range(10):
    activations = activations * 0.5 + 1
print(activations[-1].item())
del activations

contexts = [torch.empty(12, 8192, 96) for _ in range(20)]
for position in range(8):
    for context in contexts:
        context[:, position] = position
print(sum(context[:, :8].sum().item() for context in contexts))
