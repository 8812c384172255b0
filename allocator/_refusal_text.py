"""Finding the pool's message in an exception that a runtime or another process has made.

An exception's text may quote a client. So the message counts only in the types, and at the
positions, where a runtime puts an allocator's message.
"""

from __future__ import annotations

import re

from inferpool._ffi import lib

_ONNX_RUNTIME = (
    r"(\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: |Error when binding \w+: )?"
    r"(Non-zero status code returned while running \S+ node\. Name:'[^']*' Status Message: )*"
    r"((Exception during \w+:|Load model from|Deserialize tensor) .*?)?"
)
_TORCH = (
    r"(The following operation failed in the TorchScript interpreter.*?\nRuntimeError: )?"
    r"DefaultCPUAllocator: can't allocate memory: you tried to allocate \d+ bytes\. "
)
# What precedes the message when the exception is printed as "type: text".
_PREFIXES = (
    r"(inferpool\.PoolLimitError|MemoryError): ",
    r"numpy\.\S+MemoryError: Unable to allocate [^\n]*\n",
    r"tensorflow\.\S+\.ResourceExhaustedError: .*?",
    rf"(RuntimeError|onnxruntime\.\S+): {_ONNX_RUNTIME}",
    rf"RuntimeError: {_TORCH}",
)
_REFUSAL = rf"(?s)({'|'.join(_PREFIXES)})(?P<message>inferpool: refused .*)"
# Up to the first exception in a printed traceback. Whatever follows that may be quoted text.
_FRAMES = r"(?ms).*?^  File .*?^(?=\S)"


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def says_busy(message: str) -> bool:
    """Judged by the last of the pool's sentences, since a request adds its own to a block's."""
    return " (busy: " in message.rpartition("inferpool: refused ")[2].partition("\n")[0]


def refusal_in(error: BaseException) -> str | None:
    """The pool's message, if `error` is a runtime's report of a refusal or a traceback of one."""
    if frames := re.match(_FRAMES, traceback := _remote_traceback(error)):
        return _message_in(traceback[frames.end() :])
    kind = type(error)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    message = _message_in(f"{name}: {text_of(error)}")
    if message is None or name.startswith("tensorflow.") or _remote_traceback(error.__cause__):
        return message
    # Unlike TensorFlow's type, these are raised for anything, by programs too.
    return message if lib.inferpool_private_has_refused(message.encode(errors="replace")) else None


def _message_in(printed: str) -> str | None:
    found = re.match(_REFUSAL, printed)
    return found["message"] if found else None


def _remote_traceback(error: BaseException | None) -> str:
    """The traceback that `error` brings from another process, or an empty string."""
    if error is None:
        return ""
    name, text = type(error).__name__, text_of(error)
    is_remote = (
        name.endswith("RemoteTraceback")  # multiprocessing, concurrent.futures and loky
        or name.startswith("RayTaskError")
        or re.match(r"Caught \w+ in DataLoader worker process \d+\.\n", text)
    )
    return text if is_remote else ""
