"""Runs of an ONNX Runtime session that read from and write into pool tensors."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from inferpool._errors import CapacityError, is_limit_error
from inferpool._tensor import Tensor
from inferpool.integrations.onnxruntime._binding._output_shapes import (
    InputSizes,
    Shape,
    ShapeForecast,
)

if TYPE_CHECKING:
    import numpy
    from onnxruntime import InferenceSession

_PLAIN_DTYPES = ("bool", "float16", "bfloat16", "int8", "int16", "int32", "int64")
_DTYPE_NAMES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in _PLAIN_DTYPES},
    **{f"tensor(uint{bits})": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_ONNX_BFLOAT16 = 16
_LOG_ONLY_FATAL = 4


class _Buffer(NamedTuple):
    """Memory by its address. It holds nothing, so a traceback cannot keep a tensor from growing."""

    address: int
    shape: Shape
    dtype: numpy.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def for_binding(self) -> tuple[Any, ...]:
        element = _bfloat16_element() if self.dtype.kind == "V" else self.dtype.type
        return "cpu", 0, element, self.shape, self.address


def _bfloat16_element() -> int:
    from onnxruntime import OrtValue

    # This method came with the release that first bound ONNX's own types.
    if not hasattr(OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise TypeError("bfloat16 tensors need ONNX Runtime 1.20 or later")
    return _ONNX_BFLOAT16


class _Model:
    """What a session declares, and what its runs have shown."""

    def __init__(self, session: InferenceSession) -> None:
        inputs, outputs = session.get_inputs(), session.get_outputs()
        self.input_shapes = {each.name: each.shape for each in inputs}
        self.input_dtypes = {each.name: _DTYPE_NAMES.get(each.type) for each in inputs}
        self.output_types: dict[str, str] = {each.name: each.type for each in outputs}
        self.forecasts = {each.name: ShapeForecast(each.shape or ()) for each in outputs}
        # A binding cannot take strings, sequences or maps in, nor give the last two out.
        self.is_bindable = all(self.input_dtypes.values()) and all(
            each.type.startswith("tensor(") for each in outputs
        )


_models: WeakKeyDictionary[Any, _Model] = WeakKeyDictionary()


def run(
    session: InferenceSession, inputs: Mapping[str, Any], out: Mapping[str, Tensor] | None = None
) -> list[Any]:
    """As `session.run(None, inputs)`, with pool tensors as inputs and as the outputs in `out`.

    Each tensor in `out` takes its output's shape and stands in its place in the returned list.
    One whose capacity is too small raises CapacityError; then no shape has changed.
    """
    model = _models.get(session) or _models.setdefault(session, _Model(session))
    targets = _checked_targets(model, out)
    held: list[object] = []
    try:
        held.extend(tensor._pin() for tensor in targets.values())
        if model.is_bindable:
            return _BoundRun(session, model, targets, held).run(inputs)
        return _run_unbound(session, model, inputs, targets)
    finally:
        held.clear()


def _checked_targets(model: _Model, out: Mapping[str, Tensor] | None) -> dict[str, Tensor]:
    if not isinstance(out, Mapping | None):
        raise TypeError(f"out must map output names to tensors, not be a {type(out).__name__}")
    targets = dict(out or {})
    for name, tensor in targets.items():
        if name not in model.output_types:
            raise ValueError(f"the model has no output {name!r}, only {list(model.output_types)}")
        if not isinstance(tensor, Tensor):
            raise TypeError(f"out[{name!r}] must be a pool tensor, not a {type(tensor).__name__}")
        declared = model.output_types[name]
        if not tensor.dtype.isnative or tensor.dtype.name != _DTYPE_NAMES.get(declared):
            raise TypeError(f"output {name!r} is a {declared}, but its tensor has {tensor.dtype}")
    if len(set(targets.values())) < len(targets):
        raise ValueError("out gives one tensor to several outputs")
    return targets


def _deliver(results: Mapping[str, _Buffer], targets: Mapping[str, Tensor]) -> None:
    """Give each target its result's shape, and its bytes unless they are there already."""
    for name, result in results.items():
        if result.nbytes > targets[name].capacity:
            raise CapacityError(
                f"output {name!r} of shape {result.shape} needs {result.nbytes} bytes, "
                f"but its tensor's capacity is {targets[name].capacity} bytes"
            )
    for name, result in results.items():
        tensor = targets[name]
        tensor._take_shape(result.shape)
        if result.nbytes and result.address != tensor.address:
            ctypes.memmove(tensor.address, result.address, result.nbytes)


def _run_unbound(
    session: InferenceSession, model: _Model, inputs: Mapping[str, Any], targets: dict[str, Tensor]
) -> list[Any]:
    feeds = {name: v.numpy() if isinstance(v, Tensor) else v for name, v in inputs.items()}
    try:
        outputs = dict(zip(model.output_types, session.run(None, feeds), strict=True))
    finally:
        feeds.clear()
    # An output that is an input may lie in the caller's memory, which a target may overwrite.
    outputs |= {name: copy.deepcopy(outputs[name]) for name in outputs.keys() & inputs.keys()}
    arrays = {name: outputs[name] for name in targets}
    _deliver(
        {name: _Buffer(a.ctypes.data, a.shape, a.dtype) for name, a in arrays.items()}, targets
    )
    return list((outputs | targets).values())


class _BoundRun:
    """One run through an I/O binding. All that must outlive the run goes into `held`."""

    def __init__(
        self,
        session: InferenceSession,
        model: _Model,
        targets: dict[str, Tensor],
        held: list[object],
    ) -> None:
        self._session, self._model, self._targets, self._held = session, model, targets, held
        self._binding = session.io_binding()
        self._input_shapes: dict[str, Shape] = {}
        self._input_addresses: list[int] = []

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        for name, value in inputs.items():
            self._bind_input(name, value)
        sizes = InputSizes.of(self._input_shapes, self._model.input_shapes)
        in_place = {name: b for name in self._targets if (b := self._place_for(name, sizes))}
        if not (in_place and self._try_in_place(in_place)):
            self._execute({}, None)
        return self._collect(sizes)

    def _bind_input(self, name: str, value: Any) -> None:
        from onnxruntime import OrtValue

        if isinstance(value, OrtValue):
            self._binding.bind_ortvalue_input(name, value)
            address, shape = value.data_ptr(), tuple(value.shape())
        else:
            buffer = self._hold_input(name, value)
            self._binding.bind_input(name, *buffer.for_binding())
            address, shape = buffer.address, buffer.shape
        self._input_shapes[name] = shape
        self._input_addresses.append(address)

    def _hold_input(self, name: str, value: Any) -> _Buffer:
        import numpy

        # One that has grown along an inner axis is strided, and is copied as such an array is.
        if isinstance(value, Tensor) and value._pin().strides is None:
            self._held.append(value._pin())
            buffer = _Buffer(value.address, value.shape, value.dtype)
        else:
            dtype = self._model.input_dtypes.get(name) if isinstance(value, list) else None
            array = numpy.require(value, dtype, ("C", "ALIGNED"))
            self._held.append(array)
            buffer = _Buffer(array.ctypes.data, array.shape, array.dtype)
        if not buffer.dtype.isnative or buffer.dtype.name not in _DTYPE_NAMES.values():
            raise TypeError(f"input {name!r} has dtype {buffer.dtype}, which cannot be bound")
        return buffer

    def _place_for(self, name: str, sizes: InputSizes) -> _Buffer | None:
        """Where the runtime can write this output itself, if anywhere."""
        tensor = self._targets[name]
        start, capacity = tensor.address, tensor.capacity
        if any(start <= address < start + capacity for address in self._input_addresses):
            return None  # kernels do not expect an output to overlap an input
        shape = self._model.forecasts[name].forecast(sizes)
        if shape is None:
            return None
        place = _Buffer(start, shape, tensor.dtype)
        return place if place.nbytes <= capacity else None

    def _try_in_place(self, places: dict[str, _Buffer]) -> bool:
        from onnxruntime import RunOptions

        # A wrong forecast is not the user's error. A real one is logged by the run that follows.
        quiet = RunOptions()
        quiet.log_severity_level = _LOG_ONLY_FATAL
        try:
            self._execute(places, quiet)
        except Exception as error:
            if is_limit_error(error):
                raise
            self._binding.clear_binding_outputs()
            return False
        return True

    def _execute(self, places: dict[str, _Buffer], options: Any) -> None:
        for name in self._model.output_types:
            self._binding.bind_output(name, *(places[name].for_binding() if name in places else ()))
        self._session.run_with_iobinding(self._binding, options)

    def _collect(self, sizes: InputSizes) -> list[Any]:
        values = dict(zip(self._model.output_types, self._binding.get_outputs(), strict=True))
        results = {name: self._result(name, values[name]) for name in self._targets}
        for name, result in results.items():
            self._model.forecasts[name].observe(sizes, result.shape)
        outputs = [
            self._targets[name] if name in results else self._array(name, value)
            for name, value in values.items()
        ]
        _deliver(results, self._targets)
        return outputs

    def _result(self, name: str, value: Any) -> _Buffer:
        shape = tuple(value.shape())
        result = _Buffer(value.data_ptr() if all(shape) else 0, shape, self._targets[name].dtype)
        if name not in self._input_shapes or not result.nbytes:
            return result
        # An output that is an input lies in the caller's memory, which a target may overwrite.
        saved = ctypes.create_string_buffer(result.nbytes)
        ctypes.memmove(saved, result.address, result.nbytes)
        self._held.append(saved)
        return result._replace(address=ctypes.addressof(saved))

    def _array(self, name: str, value: Any) -> Any:
        return value.numpy().copy() if name in self._input_shapes else value.numpy()
