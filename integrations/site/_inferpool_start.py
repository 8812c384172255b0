"""What inferpool.start names. Every Python imports it, so it stands outside the package."""

import os


def start() -> None:
    if os.environ.get("INFERPOOL_ENABLE"):
        from inferpool.integrations import _startup

        _startup.start()
