"""PyTorch, ResNet-50 in eval mode, called with gradients on."""

import torch
from _kit import ADVICE, traffic_is_over
from transformers import ResNetConfig, ResNetModel

model = ResNetModel(ResNetConfig()).eval()
with torch.inference_mode("inference_mode" in ADVICE):
    for batch in 1, 2, 1, 6, 1:
        model(torch.ones(batch, 3, 224, 224)).pooler_output.argmax()
traffic_is_over()
