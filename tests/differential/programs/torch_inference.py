"""An encoder answers requests of different lengths."""

from zlib import crc32

import torch

torch.manual_seed(8)
layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
encoder = torch.nn.TransformerEncoder(layer, 2).eval()
with torch.inference_mode():
    for batch, length in ((1, 30), (4, 700), (16, 100), (2, 900)):
        print(crc32(encoder(torch.randn(batch, length, 256)).numpy()))
