"""Train a two-layer GELU network on oneDNN. After its first step it takes no new memory."""

import numpy as np

import inferpool
from inferpool.integrations import onednn

INPUTS, HIDDEN, OUTPUTS, BATCH = 32, 128, 8, 256


class Network:
    def __init__(self, pool, random):
        self.w1, self.b1 = pool.empty((INPUTS, HIDDEN)), pool.zeros(HIDDEN)
        self.w2, self.b2 = pool.empty((HIDDEN, OUTPUTS)), pool.zeros(OUTPUTS)
        for weights in (self.w1, self.w2):
            weights.numpy()[:] = random.normal(0, weights.shape[0] ** -0.5, weights.shape)
        self.gradients = [pool.empty(p.shape) for p in (self.w1, self.b1, self.w2, self.b2)]
        # Three buffers with room for the largest intermediate result serve all of them.
        self.buffers = [pool.empty(0, capacity=BATCH * HIDDEN * 4) for _ in range(3)]

    def backpropagate(self, x, target):
        """Fill `self.gradients`, and return the loss: half the mean squared distance."""
        hidden, error, back = self.buffers
        dw1, db1, dw2, db2 = self.gradients

        onednn.matmul(x, self.w1, self.b1, "gelu", out=hidden)
        residual = onednn.matmul(hidden, self.w2, self.b2, out=error).numpy()
        residual -= target
        loss = float(np.vdot(residual, residual)) / (2 * len(x))
        residual /= len(x)

        onednn.matmul(hidden.numpy().T, error, out=dw2)
        onednn.bias_gradient(error, out=db2)
        onednn.matmul(error, self.w2.numpy().T, out=back)
        # The fused GELU kept no copy of its input, so compute that again.
        before_gelu = onednn.matmul(x, self.w1, self.b1, out=hidden)
        onednn.gelu_backward(before_gelu, back, out=back)
        onednn.matmul(x.T, back, out=dw1)
        onednn.bias_gradient(back, out=db1)
        return loss

    def descend(self, rate):
        parameters = (self.w1, self.b1, self.w2, self.b2)
        for parameter, gradient in zip(parameters, self.gradients, strict=True):
            values, change = parameter.numpy(), gradient.numpy()
            change *= rate
            values -= change


def main():
    random = np.random.default_rng(0)
    batches = random.standard_normal((4, BATCH, INPUTS), "float32")
    targets = np.abs(batches[..., :OUTPUTS])
    pool = inferpool.Pool()
    network = Network(pool, random)
    for step in range(301):
        loss = network.backpropagate(batches[step % 4], targets[step % 4])
        network.descend(0.1)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}, peak {pool.stats().peak_resident_bytes} bytes")


if __name__ == "__main__":
    main()
