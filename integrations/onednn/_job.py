"""What the shim runs in one call: primitives in turn, on numbered slots of memory.

The first slots are the caller's: the result and three inputs, then a scale and a zero point for
each of the first three. Any slot that has a size is a block of the pool.
"""

from __future__ import annotations

import ctypes

from inferpool._native import tag_named
from inferpool.integrations.onednn._api import Dnnl
from inferpool.integrations.onednn._library import Handle, library

# A memory descriptor, or the address of one that a primitive descriptor owns.
Descriptor = Handle | int
# The role, the descriptor and the slot.
Argument = tuple[int, Descriptor, int]

_OPERANDS, GIVEN_SLOTS = 4, 10


def scale_slot(operand: int) -> int:
    """That of its zero point is the next."""
    return _OPERANDS + 2 * operand


# These mirror native/job.c.
class _Slot(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_size_t), ("filler", ctypes.c_float), ("filled", ctypes.c_bool))


class _Argument(ctypes.Structure):
    _fields_ = (("descriptor", ctypes.c_void_p), ("role", ctypes.c_int), ("slot", ctypes.c_int))


class _Step(ctypes.Structure):
    _fields_ = (
        ("primitive", ctypes.c_void_p),
        ("widened", ctypes.c_size_t),
        ("narrowed", ctypes.c_size_t),
        ("count", ctypes.c_int),
        ("arguments", _Argument * 11),
    )


class _Job(ctypes.Structure):
    _fields_ = (
        ("calls", ctypes.c_void_p),
        ("engine", ctypes.c_void_p),
        ("tag", ctypes.c_uint32),
        ("step_count", ctypes.c_int),
        ("slots", _Slot * 20),
        ("steps", _Step * 10),
    )


class Job:
    """Whoever runs it holds this, so eviction from a cache destroys nothing in use."""

    def __init__(self) -> None:
        self._dnnl = library()
        calls = ctypes.addressof(self._dnnl.shim_calls)
        self._native = _Job(calls, self._dnnl.engine.handle, tag_named("onednn"))
        self._slot_count = GIVEN_SLOTS
        self._scratchpad = self.add_slot(0)  # shared by the steps
        self._keeps: list[object] = []
        self.threads = self._dnnl.thread_count()
        self.address = ctypes.addressof(self._native)

    def add_slot(self, size: int) -> int:
        self._native.slots[self._slot_count].bytes = size
        self._slot_count += 1
        return self._slot_count - 1

    def stand_in(self, slot: int, size: int, filler: float) -> None:
        """For a float32 input that has no memory of its own."""
        self._native.slots[slot] = _Slot(size, filler, True)

    def add_step(self, description: Handle, arguments: list[Argument]) -> None:
        functions = self._dnnl.functions
        scratchpad = functions["primitive_desc_query_md"](description, Dnnl.query_scratchpad_md, 0)
        if size := functions["memory_desc_get_size"](scratchpad):
            shared = self._native.slots[self._scratchpad]
            shared.bytes = max(shared.bytes, size)
            arguments = [*arguments, (Dnnl.ARG_SCRATCHPAD, scratchpad, self._scratchpad)]
        primitive = self._dnnl.create("primitive_create", description)
        self._keeps += (primitive, description, arguments)
        bound = tuple(
            _Argument(each if isinstance(each, int) else each.handle, role, slot)
            for role, each, slot in arguments
        )
        self._append(_Step(primitive.handle, count=len(bound), arguments=bound))

    def add_conversion(self, source: int, target: int, count: int, widens: bool) -> None:
        """Between bfloat16 and float32, of elements that lie in the same order in both slots."""
        ends = (_Argument(slot=source), _Argument(slot=target))
        self._append(_Step(None, *((count, 0) if widens else (0, count)), arguments=ends))

    def _append(self, step: _Step) -> None:
        self._native.steps[self._native.step_count] = step
        self._native.step_count += 1
