"""tensor_leak: PyTorch leaks long after the one ONNX Runtime run."""

import torch
from kit import minilm, tokens

minilm().run(None, tokens(1, 8))  # innocent
kept = []
for _ in range(600):
    kept.append((torch.ones(512, 512) * 2)[:64].clone())
