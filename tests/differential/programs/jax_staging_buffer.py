"""Batches reach JAX through one buffer, which is overwritten for the next."""

import jax
import numpy as np

# So large that malloc maps it, and so always misaligns it in the same way.
staging = np.zeros((3000, 3000), np.float32)
on_device = []
for epoch in (10, 20, 30):
    staging.fill(epoch)
    on_device.append(jax.block_until_ready(jax.device_put(staging)))
staging.fill(-1)
print([batch.max().item() for batch in on_device])
