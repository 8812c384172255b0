"""What has been done to each SessionOptions, since Python can neither list that nor copy it."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, wrap_method


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]  # empty unless the method is repeatable


ADD_ENTRY = "add_session_config_entry"
REPEATABLE = (
    ADD_ENTRY,
    "add_free_dimension_override_by_denotation",
    "add_free_dimension_override_by_name",
)
_MEMBERS = {name: of for name, of in vars(extension.SessionOptions).items() if name[0] != "_"}
PROPERTIES = tuple(name for name, member in _MEMBERS.items() if isinstance(member, property))

# Options that were made before the hook are missing.
calls: WeakKeyDictionary[object, tuple[Call, ...]] = WeakKeyDictionary()


def patch() -> None:
    wrap_method(extension.SessionOptions, "__init__", _construct)
    # Every method, so that one from a later version is not overlooked.
    for name in _MEMBERS:
        if name not in PROPERTIES and not name.startswith(("get_", "has_")):
            wrap_method(extension.SessionOptions, name, partial(_record, name))


def _construct(original: Method, options: object) -> None:
    original(options)
    calls[options] = ()


def _record(name: str, original: Method, options: object, *arguments: Any, **named: Any) -> Any:
    result = original(options, *arguments, **named)
    if options in calls:
        calls[options] += (Call(name, arguments if name in REPEATABLE else ()),)
    return result
