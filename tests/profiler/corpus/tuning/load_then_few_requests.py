"""healthy: loading a model is most of the work."""

import torch

layers = [torch.randn(512, 512) for _ in range(100)]
for _ in range(3):
    hidden = torch.ones(1, 512)
    for layer in layers:
        hidden = (hidden @ layer).tanh()
