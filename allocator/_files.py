"""Where the C library and its headers are, for programs that build against them."""

from __future__ import annotations


def _installed(folder: str, name: str) -> str:
    from importlib.resources import files

    return str(files("inferpool") / folder / name)


def get_include() -> str:
    """The folder that holds inferpool.h."""
    return _installed("include", "inferpool.h").removesuffix("/inferpool.h")


def get_library() -> str:
    """The path of the shared library, to pass to the linker as it is."""
    return _installed("lib", "libinferpool.so.1")
