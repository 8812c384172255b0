"""The path of every op: check the buffers, then enter native code once."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from inferpool._errors import CapacityError
from inferpool._ffi import ffi
from inferpool._native import check_status
from inferpool._pool import Pool, default_pool
from inferpool._tensor import Tensor
from inferpool.integrations.onednn import _shim
from inferpool.integrations.onednn._inputs import (
    View,
    copy_in_c_order,
    describe,
    dtype_name,
    form_to_read,
    type_name,
)
from inferpool.integrations.onednn._job import Job
from inferpool.integrations.onednn._library import library
from inferpool.integrations.onednn._primitive import (
    CACHE_CAPACITY,
    LARGEST_EXACT_FLOAT32,
    Plan,
    may_round,
    primitive_for,
)
from inferpool.integrations.onednn._quantization import Given, locate_all
from inferpool.integrations.onednn._repeats import remember

# Inputs that may be None.
_OPTIONAL = ("bias", "ones")


class _Prepared(NamedTuple):
    """All that a call can know without its addresses. Inputs go by their position."""

    plan: Plan
    copied: list[tuple[int, View]]
    spans: list[tuple[int, int]]
    may_round: bool


@lru_cache(CACHE_CAPACITY)
def _prepare(
    planner: Callable[..., Plan], options: tuple[object, ...], may_stride: bool, *views: View | None
) -> _Prepared:
    read = {at: form_to_read(view, may_stride) for at, view in enumerate(views) if view}
    forms = (read[at][0] if view else None for at, view in enumerate(views))
    plan = planner(*forms, *options)
    return _Prepared(
        plan,
        [(at, view) for at, view in enumerate(views) if view and read[at][1]],
        [(at, form.span) for at, (form, _) in read.items() if form.span],
        may_round(plan),
    )


def run(
    planner: Callable[..., Plan],
    inputs: dict[str, Any],
    options: tuple[object, ...],
    out: Tensor | None,
    repeats: int = 1,
    *,
    may_stride: bool = False,
    quantized: tuple[Given, ...] = (),
    remember_as: list[object] | None = None,
) -> Tensor:
    """Run an op. With `repeats` the bare primitives run that often, so that they can be timed.

    `remember_as` has the caller's arguments, in the order of a job's slots.
    """
    if out is not None and not isinstance(out, Tensor):
        raise TypeError(
            f"out must be an inferpool.Tensor, not {type_name(out)}: make one with "
            "pool.empty(0, dtype, capacity=...), and read it with numpy() or torch.from_dlpack"
        )
    held: list[object] = []
    try:
        views: list[View | None] = []
        addresses = [0, 0, 0]
        for name, value in inputs.items():
            view = None
            if value is not None or name not in _OPTIONAL:
                view, addresses[len(views)] = describe(name, value, held)
            views.append(view)
            if remember_as and isinstance(value, Tensor):
                remember_as[len(views)] = held[-1]  # its pin, since a thread may change its shape
        kinds, parameters, cells = locate_all(quantized, held)
        plan, copied, spans, must_check = _prepare(
            planner, (*options, kinds) if kinds else options, may_stride, *views
        )
        for at, view in copied:
            addresses[at] = copy_in_c_order(view, addresses[at], held)
        if out is None:
            pools = (each._pool for each in inputs.values() if isinstance(each, Tensor))
            out = (next(pools, None) or default_pool()).empty(plan.shape, plan.dtype)
        held.append(out._pin())
        if out.capacity < plan.nbytes or dtype_name(out.dtype) != plan.dtype:
            raise _unfit(plan, out)
        if plan.nbytes:
            start = out.address
            for at, span in spans:
                if -span < addresses[at] - start < plan.nbytes:
                    _check_overlap(plan, list(inputs)[at], addresses[at] == start)
            addresses = [start, *addresses, *parameters]
            job = execute(plan, out._pool, repeats, addresses)
            if must_check:
                _check_exact(start, plan.nbytes)
            elif remember_as:
                remember(remember_as, plan, job, addresses, cells)
        out._take_shape(plan.shape)
        return out
    finally:
        # A traceback keeps this frame, and the handler of a CapacityError may want to grow `out`.
        held.clear()
        if remember_as:
            remember_as.clear()


def _unfit(plan: Plan, out: Tensor) -> Exception:
    if dtype_name(out.dtype) != plan.dtype:
        return TypeError(f"out is {out.dtype}, but the result is {plan.dtype}")
    return CapacityError(
        f"out has a capacity of {out.capacity} bytes, "
        f"and the result of shape {plan.shape} needs {plan.nbytes}"
    )


def _check_exact(address: int, nbytes: int) -> None:
    sums = numpy.frombuffer(ffi.buffer(ffi.cast("char *", address), nbytes), numpy.int32)
    if max(int(sums.max()), -int(sums.min())) >= LARGEST_EXACT_FLOAT32:
        raise RuntimeError(
            "oneDNN rounds sums of 2^24 or more for int8 inputs or a zero point, and one is that "
            "large: ask for a float32 result, not int32"
        )


def _check_overlap(plan: Plan, name: str, is_exact: bool) -> None:
    if not (name == plan.may_overwrite and is_exact):
        raise ValueError(f"out overlaps {name}, which would be overwritten while in use")


def execute(plan: Plan, pool: Pool, repeats: int, addresses: list[int]) -> Job:
    job = primitive_for(plan, library().thread_count())
    check(_shim.run(job.address, pool._address, repeats, *addresses))
    return job


def check(status: int) -> None:
    if status < 0:
        check_status(-status)
    elif status:
        library().check(status, "primitive")
