"""Makes the pool TensorFlow's CPU allocator."""

from __future__ import annotations

import ctypes
import math
import os
import re
from functools import cache

import tensorflow as tf

from inferpool._errors import HookError, add_refusal_recognizer
from inferpool.integrations._shims import load_shim

# The shim calls private C++ interfaces, which a minor release may change in any way.
_OLDEST, _NEWEST = (2, 16), (2, 22)

_XLA_FAILURE = re.compile(r"Out of memory while trying to allocate ([\d.]+) ?(bytes|B|[KMGTPE]iB)")


@cache
def _shim() -> ctypes.CDLL:
    shim = load_shim("tensorflow")
    shim.inferpool_tensorflow_install.restype = ctypes.c_char_p
    shim.inferpool_tensorflow_is_registered.restype = ctypes.c_bool
    shim.inferpool_tensorflow_refused_xla.restype = ctypes.c_char_p
    shim.inferpool_tensorflow_refused_xla.argtypes = [ctypes.c_uint64, ctypes.c_uint64]
    return shim


def _require_known_version() -> None:
    release = tuple(int(number) for number in re.findall(r"\d+", tf.__version__)[:2])
    if not _OLDEST <= release <= _NEWEST:
        known = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise HookError(f"the layout of TensorFlow {tf.__version__} is unknown (known: {known})")


def _require_no_bypass() -> None:
    value = os.environ.get("TF_CPU_ALLOCATOR_USE_BFC", "")
    if value.lower() in ("1", "true"):
        raise HookError(f"TF_CPU_ALLOCATOR_USE_BFC={value} selects TensorFlow's own pool")


def _xla_refusal_in(error: BaseException) -> str | None:
    """Before 2.22 XLA's message has only the size, exact or rounded to a decimal or two."""
    if not isinstance(error, tf.errors.ResourceExhaustedError):
        return None
    failure = _XLA_FAILURE.search(str(error))
    if failure is None:
        return None
    number, unit = failure.groups()
    unit_bytes = 1024 ** ("KMGTPE".find(unit[0]) + 1)
    size = float(number) * unit_bytes
    rounding = unit_bytes / 10 ** len(number.partition(".")[2]) / 2
    least, most = math.ceil(size - rounding), math.floor(size + rounding)
    message: bytes | None = _shim().inferpool_tensorflow_refused_xla(least, most)
    return message.decode(errors="replace") if message else None


def install() -> None:
    if not _shim().inferpool_tensorflow_is_registered():
        _require_known_version()
        _require_no_bypass()
    reason = _shim().inferpool_tensorflow_install()
    if reason is not None:
        raise HookError(reason.decode(errors="replace"))
    add_refusal_recognizer(_xla_refusal_in)


def uninstall() -> None:
    _shim().inferpool_tensorflow_uninstall()


def exercise() -> object:
    square = tf.ones((512, 512))
    return tf.matmul(square, square)
