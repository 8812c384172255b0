"""oversized_request: attention over one very long prompt."""

import torch

layer = torch.nn.MultiheadAttention(64, 4, batch_first=True).eval()
with torch.inference_mode():
    for length in [100, 140, 80, 120] * 5 + [1800] + [90, 130] * 4:
        prompt = torch.rand(1, length, 64)
        layer(prompt, prompt, prompt)
