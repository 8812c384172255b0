"""The store from which processes map their weights. INFERPOOL_SHARE_WEIGHTS turns it on."""

__all__: list[str] = []
