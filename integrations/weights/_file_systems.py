"""What the kind of a file's file system says about the file."""

from __future__ import annotations

import ctypes

_TMPFS, _RAMFS, _HUGETLBFS = 0x01021994, 0x858458F6, 0x958458F6
_EXT4, _XFS, _BTRFS, _OVERLAYFS = 0xEF53, 0x58465342, 0x9123683E, 0x794C7630

_libc = ctypes.CDLL(None)


def _kind(descriptor: int) -> int:
    statfs = (ctypes.c_long * 32)()  # f_type comes first, and stays 0 on failure
    _libc.fstatfs(descriptor, statfs)
    return int(statfs[0])


def is_in_memory(descriptor: int) -> bool:
    return _kind(descriptor) in (_TMPFS, _RAMFS, _HUGETLBFS)


def has_reliable_times(descriptor: int) -> bool:
    """On tmpfs a write through a mapping changes no time. Network and FUSE times can be stale."""
    return _kind(descriptor) in (_EXT4, _XFS, _BTRFS, _OVERLAYFS)
