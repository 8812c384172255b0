"""NumPy's hook. `inferpool.install("numpy")` turns it on."""

__all__: list[str] = []
