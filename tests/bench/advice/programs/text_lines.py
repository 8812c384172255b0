"""PyTorch, a convolutional reader of text lines, which come in every size."""

import random
from itertools import pairwise

import torch
from _kit import traffic_is_over
from torch import nn

widths = 1, 16, 32, 48, 64
layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths)]
model = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU()))).eval()
chance = random.Random(0)
with torch.inference_mode():
    for _ in range(600):
        model(torch.ones(2, 1, chance.randint(12, 20), chance.randint(40, 400)))
traffic_is_over()
