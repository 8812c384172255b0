"""oneDNN's format tags, such as "nhwc" or "nChw8c", and the array shapes that they give."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from inferpool.integrations.onednn._library import library

Shape = tuple[int, ...]

_GENERIC_AXES = "abcdefghijkl"
_NAMED_AXES = "gnocidhw"  # in oneDNN's logical order: goihw, ncdhw


class Layout(NamedTuple):
    name: str
    letters: str  # the axes in logical order
    order: tuple[int, ...]  # the axes as they lie in memory, outermost first
    blocks: tuple[tuple[int, int], ...]  # then these, as (axis, length)

    def stored_shape(self, logical: Shape) -> Shape:
        """The shape of the C-ordered array that holds `logical` in this layout, with padding."""
        outer = (-(-logical[axis] // self._block_length(axis)) for axis in self.order)
        return (*outer, *(length for _, length in self.blocks))

    def _block_length(self, axis: int) -> int:
        return math.prod(length for blocked, length in self.blocks if blocked == axis)

    def strides(self, logical: Shape) -> Shape:
        """Of the logical axes, for a layout without blocks."""
        stored = self.stored_shape(logical)
        return tuple(math.prod(stored[self.order.index(a) + 1 :]) for a in range(len(logical)))

    def tag(self) -> int:
        generic = _GENERIC_AXES[: len(self.letters)]
        spelling = str.maketrans(self.letters + self.letters.upper(), generic + generic.upper())
        tag = _tags().get(self.name.translate(spelling))
        if tag is None:
            raise ValueError(f"this oneDNN has no layout {self.name!r}")
        return tag


def parse_layout(name: str) -> Layout:
    match = re.fullmatch(r"([a-zA-Z]+)((?:[1-9][0-9]{0,2}[a-z])*)", name)
    if match:
        outer, blocks = match[1], re.findall(r"([0-9]+)(.)", match[2])
        alphabet = _GENERIC_AXES[: len(outer)] if "a" in outer.lower() else _NAMED_AXES
        letters = "".join(letter for letter in alphabet if letter in outer.lower())
        capitals = {letter.lower() for letter in outer if letter.isupper()}
        if len(letters) == len(outer) and capitals == {letter for _, letter in blocks}:
            order = tuple(map(letters.index, outer.lower()))
            inner = tuple((letters.index(letter), int(length)) for length, letter in blocks)
            return Layout(name, letters, order, inner)
    raise ValueError(f"{name!r} is not a oneDNN format tag such as 'ba', 'nhwc' or 'nChw8c'")


def plain_layouts(rank: int) -> Iterator[Layout]:
    """Those without blocks, C order first."""
    return (parse_layout("".join(axes)) for axes in itertools.permutations(_GENERIC_AXES[:rank]))


def blocked_layouts(rank: int, blocks: tuple[tuple[int, int], ...]) -> Iterator[Layout]:
    """Those that the library has with these blocks."""
    inner = "".join(f"{length}{_GENERIC_AXES[axis]}" for axis, length in blocks)
    names = (name for name in _tags() if name[:rank].isalpha() and name[rank:] == inner)
    return map(parse_layout, names)


@cache
def _tags() -> dict[str, int]:
    """Asked of the library, because the list grows with each version."""
    names = (library().functions["fmt_tag2str"](tag).decode() for tag in range(1 << 12))
    known = itertools.takewhile(lambda name: name != "format_tag_last", names)
    return {name: tag for tag, name in enumerate(known)}
