"""The outermost call of a module is a request under a limit, and a mark in a recording.

With neither, torch is left as it is.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import torch

from inferpool._mark_core import is_recording
from inferpool._pool import on_configure
from inferpool._request_core import admission_is_on
from inferpool.integrations.torch import _call_marks, _generate, _requests
from inferpool.profiler._marking import are_layers_marked

_frames = torch._C._dynamo.eval_frame
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


class _Thread(threading.local):
    is_inside = False
    is_quiet = False  # inside, and the calls there are not marked


_thread = _Thread()


def install() -> None:
    if _follow_limit not in on_configure:
        on_configure.append(_follow_limit)
    _follow_limit()


def uninstall() -> None:
    if _follow_limit in on_configure:
        on_configure.remove(_follow_limit)
    _put(False)
    _generate.set_enabled(False)


def _follow_limit() -> None:
    _put(admission_is_on() or is_recording())
    _generate.set_enabled(admission_is_on())


_is_wanted = False


def _put(wanted: bool) -> None:
    global _is_wanted
    _is_wanted = wanted
    if wanted or _wrapper.cache_info().currsize:
        original, wrapper = _wrapper()
        # If something has wrapped it since, ours stays underneath and only passes calls on.
        if torch.nn.Module.__call__ in (original, wrapper):
            torch.nn.Module.__call__ = wrapper if wanted else original


@cache
def _wrapper() -> tuple[Callable[..., Any], Callable[..., Any]]:
    original = torch.nn.Module.__call__

    @wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler traces through this, and must find nothing but the call.
        if _is_compiling() or _thread.is_quiet or not _is_wanted or _is_in_compiled_code():
            return original(self, *args, **kwargs)
        if _thread.is_inside:
            with _call_marks.of_layer(self):
                return original(self, *args, **kwargs)
        run: Callable[[], Any] = partial(original, self, *args, **kwargs)
        try:
            _thread.is_inside, _thread.is_quiet = True, not are_layers_marked()
            if is_recording():
                run = partial(_call_marked, run, self, args, kwargs)
            if not admission_is_on():
                return run()
            return _requests.run_as_request(run, self, type(self).__name__, (args, kwargs))
        finally:
            _thread.is_inside = _thread.is_quiet = False
            del args, kwargs, run  # a traceback keeps this frame

    _hide_from_compiler(call)
    return original, call


def _call_marked(
    run: Callable[[], Any], model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    with _call_marks.of_call(model, args, kwargs):
        return run()


_is_in_compiled_code = getattr(_frames, "get_eval_frame_callback", bool)


def _hide_from_compiler(function: Callable[..., Any]) -> None:
    """Or it would be compiled anew for each module, until torch's limit on that was reached."""
    if hasattr(_frames, "set_code_exec_strategy"):
        actions = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
