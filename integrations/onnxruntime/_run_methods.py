"""What the hook does around a run: adapt its options, and mark it in a profile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from inferpool.integrations.onnxruntime import _runs, _sessions
from inferpool.integrations.onnxruntime._native import extension
from inferpool.integrations.onnxruntime._patching import Method, wrap_method
from inferpool.integrations.onnxruntime._runs import Shapes, shapes_of
from inferpool.integrations.onnxruntime._shrinkage import without_cpu_shrinkage

# A binding does not tell what is bound to it.
_bound_shapes: WeakKeyDictionary[object, Shapes] = WeakKeyDictionary()

# For each of the extension's methods: where the run options are among its arguments, and how to
# get the input shapes from them, if the run is synchronous.
_METHODS: dict[str, tuple[int, Callable[..., Shapes] | None]] = {
    "run": (2, lambda _, inputs, *rest: shapes_of(inputs)),
    "run_async": (4, None),
    "run_with_iobinding": (1, lambda binding, *rest: dict(_bound_shapes.get(binding, {}))),
    "run_with_ort_values": (2, lambda inputs, *rest: shapes_of(inputs)),
    "run_with_ortvaluevector": (
        0,
        lambda _, names, values, *rest: shapes_of(dict(zip(names, values, strict=False))),
    ),
}


def patch() -> None:
    for name, (options_at, read_shapes) in _METHODS.items():
        wrap_method(extension.InferenceSession, name, partial(_run, options_at, read_shapes))
    wrap_method(extension.SessionIOBinding, "bind_input", _bind_input)
    wrap_method(extension.SessionIOBinding, "bind_ortvalue_input", _bind_input)
    wrap_method(extension.SessionIOBinding, "clear_binding_inputs", _clear_inputs)


def _run(
    options_at: int,
    read_shapes: Callable[..., Shapes] | None,
    original: Method,
    session: object,
    *arguments: Any,
    **named: Any,
) -> Any:
    options = arguments[options_at] if options_at < len(arguments) else None
    if isinstance(options, extension.RunOptions) and session in _sessions.pooled:
        options = without_cpu_shrinkage(options)
        arguments = (*arguments[:options_at], options, *arguments[options_at + 1 :])
    if read_shapes is None or not _runs.are_marked():
        return original(session, *arguments, **named)
    with _runs.mark_run(read_shapes(*arguments)):
        return original(session, *arguments, **named)


def _bind_input(original: Method, binding: object, name: str, *source: Any) -> None:
    original(binding, name, *source)
    # Either a value, or a device, a type, a shape and an address.
    shapes = shapes_of({name: source[0]}) if len(source) == 1 else {name: tuple(source[2])}
    _bound_shapes.setdefault(binding, {}).update(shapes)


def _clear_inputs(original: Method, binding: object) -> None:
    original(binding)
    _bound_shapes.pop(binding, None)
