"""A convolutional network learns for a few steps, and is saved and loaded."""

from zlib import crc32

import torch
from torch import nn

torch.manual_seed(9)
stages = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2)]
network = nn.Sequential(*stages, nn.Flatten(), nn.LazyLinear(10))
images, labels = torch.randn(48, 3, 64, 64), torch.randint(10, (48,))
for _ in range(4):
    network.zero_grad()
    loss = nn.functional.cross_entropy(network(images), labels)
    loss.backward()
    with torch.no_grad():
        for weight in network.parameters():
            weight -= 0.01 * weight.grad
    print(loss.item())
torch.save(network.state_dict(), "network.pt")
print([crc32(weight.numpy().tobytes()) for weight in torch.load("network.pt").values()])
