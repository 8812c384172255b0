"""PyTorch's hook. `inferpool.install("torch")` turns it on."""

__all__: list[str] = []
