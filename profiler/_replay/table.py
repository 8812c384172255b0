"""Reading id,lower,upper,size as programs, people and spreadsheets save it."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_NEEDED = ("lower", "upper", "size")
_DELIMITERS = ",;\t|"
_MOST_LINES_BEFORE_HEADER = 50
_LARGEST = 2**62

_PLAIN = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9][0-9]{0,2}(?P<mark>[.,'\u2019_\s])([0-9]{2,3}(?P=mark))*[0-9]{3})"
    r"((?!(?P=mark))[.,]0+)?"
)

Row = tuple[int, list[str]]


class ReplayError(ValueError):
    """A file cannot be replayed."""


def read_table(data: bytes, name: str) -> list[tuple[int, int, int]]:
    """The lower, upper and size of each block."""
    try:
        columns, rows = _find_header(_decode(data))
        filled = [(line, row) for line, row in rows if _holds_block(row, columns)]
        grouping = _grouping_marks(filled, columns)
        return [_block(line, row, columns, grouping) for line, row in filled]
    except (ReplayError, csv.Error) as error:
        raise ReplayError(f"{name}: {error}") from None


def _decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ReplayError("this is a workbook or an archive; save or unpack it as CSV")
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    text = unicodedata.normalize("NFKC", text).replace("\0", "").rstrip("\x1a")
    return re.sub(r"(?m)^```.*", "", text)  # the fence around a table pasted from Markdown


def _heading(cell: str) -> str:
    return cell.strip().strip("\ufeff\"'#").strip().lower()


def _find_header(text: str) -> tuple[dict[str, int], Iterator[Row]]:
    """The delimiter is the one that gives a header; titles may come before it."""
    problem = "this is neither an inferpool profile nor a CSV file with"
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for _, row in zip(range(_MOST_LINES_BEFORE_HEADER), reader, strict=False):
            headings = [_heading(cell) for cell in row]
            missing = [name for name in _NEEDED if name not in headings]
            if len(missing) == 1:
                problem = f"line {reader.line_num} lacks {missing[0]!r}; a CSV file needs"
            if not missing:
                if any(headings.count(name) > 1 for name in _NEEDED):
                    raise ReplayError(f"line {reader.line_num} names a column twice")
                columns = {name: headings.index(name) for name in _NEEDED}
                rows = ((reader.line_num, row) for row in reader)
                return columns, _no_wider_than(len(row), rows)
    raise ReplayError(f"{problem} the columns id,lower,upper,size")


def _no_wider_than(width: int, rows: Iterator[Row]) -> Iterator[Row]:
    for line, row in rows:
        if any(cell.strip() for cell in row[width:]) and not row[0].startswith("#"):
            raise ReplayError(
                f"line {line} has more cells than the header; a number with a comma needs quotes"
            )
        yield line, row


def _cells(row: list[str], columns: dict[str, int]) -> list[str]:
    """Spreadsheets keep a number as text by writing '12 or ="12"."""
    cells = (row[column] if column < len(row) else "" for column in columns.values())
    return [cell.strip().lstrip("='").strip("\"'").strip() for cell in cells]


def _holds_block(row: list[str], columns: dict[str, int]) -> bool:
    """False for an empty row, a comment, a repeated header or a row of totals."""
    cells = _cells(row, columns)
    if not any(cell.strip() for cell in row) or tuple(map(_heading, cells)) == _NEEDED:
        return False
    first = row[0].strip().lower()
    is_comment = first.startswith("#") and not all(cell[:1].isdigit() for cell in cells)
    return not is_comment and first.rstrip(":") not in ("total", "totals", "grand total", "sum")


def _grouping_marks(rows: list[Row], columns: dict[str, int]) -> set[str]:
    """Which of "." and "," separate thousands, where the file shows it.

    All values are whole, so 1.234 can only be 1234, unless the file has decimals elsewhere.
    That in turn settles 1.000, which alone could be 1 or 1000.
    """
    grouping, decimal = set(), set()
    for cell in (cell for _, row in rows for cell in _cells(row, columns) if not cell.isdigit()):
        if match := _GROUPED.fullmatch(cell):
            if not re.fullmatch(r"[+-]?[0-9]+[.,]000", cell):
                grouping.add(match["mark"])
        elif _PLAIN.fullmatch(cell):
            decimal |= set(cell) & set(".,")
    return grouping - decimal


def _whole_number(cell: str, grouping: set[str]) -> int:
    match = _GROUPED.fullmatch(cell)
    is_plain = _PLAIN.fullmatch(cell)
    if match and (not is_plain or match["mark"] in grouping):
        value = Decimal(match["whole"].replace(match["mark"], ""))
    elif match:
        raise ReplayError("could be a decimal or have a thousands separator; write digits only")
    elif is_plain:
        value = Decimal(cell.replace(",", "."))
    else:
        raise ReplayError("is not a number")
    if abs(value) > _LARGEST:
        raise ReplayError("is too large")
    if value != int(value):
        raise ReplayError("is not a whole number")
    return int(value)


def _block(
    line: int, row: list[str], columns: dict[str, int], grouping: set[str]
) -> tuple[int, int, int]:
    values = []
    for name, cell in zip(columns, _cells(row, columns), strict=True):
        try:
            values.append(_whole_number(cell, grouping))
        except ReplayError as error:
            raise ReplayError(f"line {line}: {name} {cell[:40]!r} {error}") from None
    lower, upper, size = values
    if size < 0:
        raise ReplayError(f"line {line}: size {size} is negative")
    if upper < lower:
        raise ReplayError(f"line {line}: upper {upper} is before lower {lower}")
    return lower, upper, size
