"""Which other exceptions one exception stands for.

Python chains an exception to whichever was being handled, be it a translation or an accident.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import TracebackType

_CYTHON_FILES = (".pyx", ".pxd", ".pxi")
_WHILE_HANDLING = "During handling of the above exception, another exception occurred:"
_PRINTED_FRAME = re.compile(r'File ".*", line \d+, in .*\n(?:[ |]{4,}(?!File )([^ |].*))?')


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def wrapped_by(error: BaseException) -> Iterator[BaseException]:
    members = getattr(error, "exceptions", None)  # of a group, built in or backported
    held = (error.__cause__, *error.args, *(members if isinstance(members, tuple | list) else ()))
    yield from (each for each in held if isinstance(each, BaseException))
    handled = error.__context__
    if handled is not None and error.__cause__ is None and _translates(error, handled):
        yield handled


def without_bystanders(text: str) -> str:
    """Text that may quote a traceback, less the exceptions before the last accident in it."""
    kept, *later = text.split(_WHILE_HANDLING)
    for section in later:
        lines = _PRINTED_FRAME.findall(section)
        is_accident = lines and lines[-1] and not re.search(r"\braise\b", lines[-1])
        kept = section if is_accident else kept + section
    return kept


def _translates(error: BaseException, handled: BaseException) -> bool:
    """Whether the code that caught `handled` chose to raise `error` in its place."""
    if not isinstance(error, Exception) or isinstance(error, AssertionError):
        return False
    if (quoted := text_of(handled)) and quoted in text_of(error):
        return True
    if handled.__traceback__ is None or error.__traceback__ is None:
        return True  # native code replaced it, or nothing is left to tell by
    catcher = handled.__traceback__.tb_frame
    entries = list(_entries(error.__traceback__))
    last, handled_last = entries[-1], list(_entries(handled.__traceback__))[-1]
    if (last.tb_frame, last.tb_lineno) == (handled_last.tb_frame, handled_last.tb_lineno):
        return True  # it was given the other's traceback
    if catcher.f_code.co_filename.endswith(_CYTHON_FILES):
        # Cython makes up a frame for each entry, with no instructions.
        origin = last.tb_frame.f_code
        return (origin.co_filename, origin.co_name) == (
            catcher.f_code.co_filename,
            catcher.f_code.co_name,
        )
    # A helper or an `__exit__` that raises for the handler has been given the exception.
    return any(
        entry.tb_frame is catcher
        or any(value is handled for value in entry.tb_frame.f_locals.values())
        for entry in filter(_is_raise_statement, entries)
    )


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _is_raise_statement(entry: TracebackType) -> bool:
    from opcode import opmap

    instruction = entry.tb_frame.f_code.co_code[entry.tb_lasti : entry.tb_lasti + 1]
    return instruction == bytes([opmap["RAISE_VARARGS"]])
