"""TensorFlow's CPU allocator on the pool. Use `inferpool.install("tensorflow")`."""

__all__: list[str] = []
