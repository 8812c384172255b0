"""Tables as plain lines of text."""

from __future__ import annotations

from collections.abc import Container, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_NEVER_WRAP = 1 << 20


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Columns two spaces apart. Those numbered in `right` are aligned to the right."""
    numbers = range(max(map(len, rows), default=0))
    columns = [Column(justify="right" if number in right else "left") for number in numbers]
    table = Table.grid(*columns, padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(Text, row))  # unlike a str, a Text is not searched for markup
    output = StringIO()
    Console(file=output, width=_NEVER_WRAP, height=1, color_system=None).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]
