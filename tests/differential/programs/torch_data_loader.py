"""Forked workers make batches and hand them over in shared memory."""

from zlib import crc32

import numpy as np
import torch


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.from_numpy(np.random.default_rng(index).random((3, 224, 224), np.float32)) * 2


loader = torch.utils.data.DataLoader(Noise(), 8, num_workers=1, multiprocessing_context="fork")
for _ in range(2):
    print([crc32((batch + 1).numpy()) for batch in loader])
