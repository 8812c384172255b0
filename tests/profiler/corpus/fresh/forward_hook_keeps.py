"""tensor_leak: a hook that was added for debugging keeps every activation."""

import torch

model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 3))
seen = []
model[1].register_forward_hook(lambda module, given, result: seen.append(result))
with torch.inference_mode():
    for number in range(70):
        model(torch.rand(1, 3, 96 + number % 5 * 8, 96))
