"""Byte counts as people read them."""

from __future__ import annotations


def format_size(size: float) -> str:
    """As the core words sizes: "512 B", "1.5 MiB"."""
    if abs(size) < 1024:
        return f"{size:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        size /= 1024
        if abs(size) < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:.1f} TiB"
