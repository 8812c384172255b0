"""A compiled gradient step on data that NumPy made."""

from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def step(weights, inputs):
    return weights - 0.1 * jax.grad(lambda w: jnp.mean(jnp.tanh(inputs @ w) ** 2))(weights)


random = np.random.default_rng(12)
weights = random.standard_normal((512, 512), np.float32)
for _ in range(4):
    weights = step(weights, random.standard_normal((4000, 512), np.float32))
print(crc32(np.asarray(weights)))
