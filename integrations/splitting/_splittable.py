"""`splittable`: the program's word that the rows of a function or a module are independent."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sized
from functools import partial, wraps
from typing import Any, TypeVar, cast

from inferpool._per_model import serial_of
from inferpool._pool import default_pool
from inferpool.integrations.splitting._batch import (
    Batch,
    NotSplitError,
    by_first_axis,
    is_array,
)
from inferpool.integrations.splitting._pieces import run_or_split
from inferpool.integrations.splitting._setting import Setting

_Function = TypeVar("_Function", bound=Callable[..., Any])
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_MARK = "_inferpool_splittable"
# Called whenever a module has been marked.
on_mark: list[Callable[[], None]] = []


def splittable(function: _Function) -> _Function:
    """Vouch that a function or a PyTorch module treats each row of a batch by itself.

    Every array that it takes or returns must have one row for each row of the batch, along its
    first axis. It must change neither its arguments nor anything else. A module, or a class of
    modules, is marked and returned. A function is wrapped.
    """
    torch = sys.modules.get("torch")
    kind = function if isinstance(function, type) else type(function)
    if torch and issubclass(kind, torch.nn.Module):
        setattr(function, _MARK, True)
        for listener in on_mark:
            listener()
        return function
    is_lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if not callable(function) or kind is function or any(test(function) for test in is_lazy):
        raise TypeError(f"splittable takes a plain function or a PyTorch module, not {function!r}")

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if not Setting.is_active:
            return function(*args, **kwargs)
        default_pool()
        return run_or_split(run, batch_of, name, serial, (args, kwargs), rerun=True)

    run, serial = partial(call_with, function), hash((serial_of(call), _MARK))
    name = getattr(function, "__name__", kind.__name__).encode()
    return cast(_Function, call)


def is_marked(module: object) -> bool:
    """A subclass may compute something else, so it does not inherit its parent's mark."""
    return _MARK in vars(module) or _MARK in vars(type(module))


def call_with(function: Callable[..., Any], arguments: Arguments) -> Any:
    return function(*arguments[0], **arguments[1])


def batch_of(arguments: Arguments) -> Batch:
    batch = by_first_axis(arguments)
    for value in (*arguments[0], *arguments[1].values()):
        _check(value, batch.rows)
    return batch


def _check(value: Any, rows: int) -> None:
    """A list, a table or a sparse matrix as long as the batch may have rows too, and is not cut."""
    if is_array(value) or isinstance(value, str | bytes):
        return
    members: Collection[Any] = value.values() if isinstance(value, Mapping) else ()
    if isinstance(value, list | tuple):
        members = value
    if members and (isinstance(value, Mapping) or len(value) != rows):
        for member in members:
            _check(member, rows)
    elif getattr(value, "shape", None) or (isinstance(value, Sized) and len(value) == rows):
        raise NotSplitError(f"it is given a {type(value).__name__}, which may have rows")
