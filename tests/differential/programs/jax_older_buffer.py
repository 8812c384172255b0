"""A buffer that was made before JAX was imported is refilled for each batch."""

import numpy as np

# So large that malloc maps it, and so always misaligns it in the same way.
staging = np.zeros((3000, 3000), np.float32)


def send_batches():
    import jax

    for epoch in (10, 20, 30):
        staging.fill(epoch)
        yield jax.numpy.from_dlpack(staging).block_until_ready()


print([batch.max().item() for batch in list(send_batches())])
