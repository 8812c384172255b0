"""tensor_leak: a running loss holds every step's autograd graph."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))
total = 0
for _ in range(80):
    total = total + model(torch.randn(256, 256)).square().mean()
