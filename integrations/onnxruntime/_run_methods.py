"""What the hook does around a run: adapt its options, make it a request, and mark it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from inferpool._request_core import admission_is_on
from inferpool.integrations._activation import is_hooked
from inferpool.integrations.onnxruntime import _operators, _requests, _runs, _splitting
from inferpool.integrations.onnxruntime._native import Method, extension
from inferpool.integrations.onnxruntime._records import SessionRecord, sessions
from inferpool.integrations.onnxruntime._run_options import without_cpu_shrinkage
from inferpool.integrations.onnxruntime._runs import shapes_of
from inferpool.integrations.splitting._batch import Batch, NotSplitError
from inferpool.integrations.splitting._setting import Setting


class _Bound:
    """Stands for an input of a binding, which does not tell what is bound to it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape


_bound: WeakKeyDictionary[object, dict[str, _Bound]] = WeakKeyDictionary()


class _Signature(NamedTuple):
    """Where one of the extension's methods has what among its arguments."""

    options_at: int
    outputs_at: int | None = None
    inputs: Callable[..., Mapping[str, object]] | None = None  # if the run is synchronous
    may_rerun: bool = False  # not if it writes to what the caller gave it


SIGNATURES = {
    "run": _Signature(2, 0, lambda _, inputs, *rest: inputs, may_rerun=True),
    "run_async": _Signature(4),
    "run_with_iobinding": _Signature(1, None, lambda binding, *rest: _bound.get(binding, {})),
    "run_with_ort_values": _Signature(2, 1, lambda inputs, *rest: inputs, may_rerun=True),
    "run_with_ortvaluevector": _Signature(
        0, 3, lambda _, names, values, *rest: dict(zip(names, values, strict=False))
    ),
}


def run(
    signature: _Signature, original: Method, session: object, *arguments: Any, **named: Any
) -> Any:
    record = sessions.get(session) or SessionRecord()
    options_at = signature.options_at
    options = given = arguments[options_at] if options_at < len(arguments) else None
    if isinstance(options, extension.RunOptions) and record.is_pooled:
        options = without_cpu_shrinkage(options)
        arguments = (*arguments[:options_at], options, *arguments[options_at + 1 :])
    is_marked = _runs.are_marked()
    is_request = (
        (Setting.is_active or admission_is_on()) and record.is_pooled and is_hooked("onnxruntime")
    )
    if not (is_marked or is_request) or signature.inputs is None or options_at >= len(arguments):
        return original(session, *arguments, **named)
    inputs = signature.inputs(*arguments)
    outputs = None if signature.outputs_at is None else arguments[signature.outputs_at]

    def call(feed: Any) -> Any:
        """`feed` is `inputs`, or a piece of them."""
        fed = arguments if feed is inputs else (outputs, feed, *arguments[2:])
        if not is_marked:
            return original(session, *fed, **named)
        native = _operators.noting(session, record, partial(original, session, *fed, **named))
        return _runs.call_marked(record, shapes_of(feed), partial(cut, feed), native)

    def cut(feed: Any) -> Batch:
        if signature is not SIGNATURES["run"]:
            raise NotSplitError("only `run` is split")
        return _splitting.batch_of(session, record, outputs or (), given, feed)

    if not is_request:
        return call(inputs)
    may_rerun = signature.may_rerun and not record.may_have_custom_operators
    return _requests.run_as_request(call, cut, session, inputs, outputs, options, may_rerun)


def bind_input(original: Method, binding: object, name: str, *source: Any) -> None:
    original(binding, name, *source)
    # Either a value, or a device, a type, a shape and an address.
    shapes = shapes_of({name: source[0]}) if len(source) == 1 else {name: tuple(source[2])}
    _bound.setdefault(binding, {}).update((name, _Bound(shape)) for shape in shapes.values())


def clear_inputs(original: Method, binding: object) -> None:
    original(binding)
    _bound.pop(binding, None)
