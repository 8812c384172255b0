"""The path of every op: check the buffers, then enter native code once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from inferpool._errors import CapacityError
from inferpool._ffi import ffi
from inferpool._native import check_status
from inferpool._pool import Pool, default_pool
from inferpool._tensor import Tensor
from inferpool.integrations.onednn._inputs import Form, dtype_name, locate, type_name
from inferpool.integrations.onednn._job import pack_addresses
from inferpool.integrations.onednn._library import library
from inferpool.integrations.onednn._primitive import Plan, primitive_for
from inferpool.integrations.onednn._quantization import Given, locate_all

# Inputs that may be None.
_OPTIONAL = ("bias", "ones")
_UINTPTR = ffi.typeof("uintptr_t")


def run(
    planner: Callable[..., Plan],
    inputs: dict[str, Any],
    options: tuple[object, ...],
    out: Tensor | None,
    repeats: int = 1,
    *,
    may_stride: bool = False,
    quantized: tuple[Given, ...] = (),
) -> Tensor:
    """Run an op. With `repeats` the bare primitives run that often, so that they can be timed."""
    if out is not None and not isinstance(out, Tensor):
        raise TypeError(
            f"out must be an inferpool.Tensor, not {type_name(out)}: make one with "
            "pool.empty(0, dtype, capacity=...), and read it with numpy() or torch.from_dlpack"
        )
    held: list[object] = []
    try:
        forms: list[Form | None] = []
        addresses = [0, 0, 0]
        for index, (name, value) in enumerate(inputs.items()):
            form = None
            if value is not None or name not in _OPTIONAL:
                form, addresses[index] = locate(name, value, held, may_stride)
            forms.append(form)
        if quantized:
            kinds, parameters = locate_all(quantized, held)
            options, addresses = (*options, kinds), addresses + parameters
        plan = planner(*forms, *options)
        if out is None:
            pools = (each._pool for each in inputs.values() if isinstance(each, Tensor))
            out = (next(pools, None) or default_pool()).empty(plan.shape, plan.dtype)
        held.append(out._pin())
        _check_room(plan, out)
        if plan.nbytes:
            start = out.address
            for name, form, address in zip(inputs, forms, addresses, strict=False):
                overlaps = form and address < start + plan.nbytes and start < address + form.span
                if overlaps and not (name == plan.may_overwrite and address == start):
                    raise ValueError(
                        f"out overlaps {name}, which would be overwritten while in use"
                    )
            _execute(plan, out._pool, repeats, start, *addresses)
        out._take_shape(plan.shape)
        return out
    finally:
        # A traceback keeps this frame, and the handler of a CapacityError may want to grow `out`.
        held.clear()


def _check_room(plan: Plan, out: Tensor) -> None:
    if dtype_name(out.dtype) != plan.dtype:
        raise TypeError(f"out is {out.dtype}, but the result is {plan.dtype}")
    if out.capacity < plan.nbytes:
        raise CapacityError(
            f"out has a capacity of {out.capacity} bytes, "
            f"and the result of shape {plan.shape} needs {plan.nbytes}"
        )


def _execute(plan: Plan, pool: Pool, repeats: int, *addresses: int) -> None:
    dnnl = library()
    job = primitive_for(plan, dnnl.thread_count())
    handle = int(ffi.cast(_UINTPTR, pool._handle))
    status = dnnl.run(job.address, handle, repeats, pack_addresses(addresses), len(addresses))
    if status < 0:
        check_status(-status)
    elif status:
        dnnl.check(status, "primitive")
