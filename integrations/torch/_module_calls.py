"""The outermost call of a module is a request under a limit, and a mark in a recording.

With neither, and no size for splitting, torch is left as it is.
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
from inferpool.integrations.splitting._setting import Setting
from inferpool.integrations.splitting._splittable import Arguments, is_marked
from inferpool.integrations.splitting._transformers import is_listed
from inferpool.integrations.torch import _call_marks, _generate, _loading, _requests, _splitting
from inferpool.integrations.torch._compiling import is_compiling
from inferpool.profiler._marking import are_layers_marked

_frames = torch._C._dynamo.eval_frame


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
    _loading.set_enabled(False)


def _follow_limit() -> None:
    _put(admission_is_on() or Setting.is_active or is_recording())
    _generate.set_enabled(admission_is_on())
    _loading.set_enabled(admission_is_on())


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
        if is_compiling() or _thread.is_quiet or not _is_wanted or _is_in_compiled_code():
            return original(self, *args, **kwargs)
        if _thread.is_inside:
            with _call_marks.of_layer(self):
                return original(self, *args, **kwargs)
        try:
            if Setting.is_active and _leaves_requests_to_parts(self):
                return original(self, *args, **kwargs)
            may_split = is_marked(self) and not _splitting.is_compiled(self)
            return _call_outermost(original, self, (args, kwargs), may_split)
        finally:
            del args, kwargs  # a traceback keeps this frame

    _hide_from_compiler(call)
    return original, call


def _leaves_requests_to_parts(model: Any) -> bool:
    """A model that holds a splittable one is no request, so that each piece of that can be one."""
    classes = _splitting.splittable_classes.of(model)
    if not classes or is_marked(model) or _splitting.is_compiled(model):
        return False
    if torch.is_grad_enabled() and not is_listed(type(model)):
        return False
    for kind in classes:
        _wrap_forward(kind)
    return True


@cache
def _wrap_forward(kind: Any) -> None:
    """sentence-transformers calls a model's `forward` directly, so that is where it is split."""
    if not is_listed(kind):
        return
    original = kind.forward

    @wraps(original)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or _thread.is_inside or not _is_wanted or _is_in_compiled_code():
            return original(self, *args, **kwargs)
        try:
            if not Setting.is_active:
                return original(self, *args, **kwargs)
            return _call_outermost(original, self, (args, kwargs), type(self) is kind)
        finally:
            del args, kwargs  # a traceback keeps this frame

    _hide_from_compiler(forward)
    kind.forward = forward


def _call_outermost(
    method: Callable[..., Any], model: Any, arguments: Arguments, may_split: bool
) -> Any:
    run = partial(_call_marked if is_recording() else _call, method, model)
    name = type(model).__name__
    try:
        _thread.is_inside, _thread.is_quiet = True, not are_layers_marked()
        if may_split and Setting.is_active:
            return _requests.run_or_split_call(run, model, name, arguments)
        if admission_is_on():
            return _requests.run_as_request(partial(run, arguments), model, name, arguments)
        return run(arguments)
    finally:
        _thread.is_inside = _thread.is_quiet = False
        del arguments  # a traceback keeps this frame


def _call(method: Callable[..., Any], model: Any, arguments: Arguments) -> Any:
    return method(model, *arguments[0], **arguments[1])


def _call_marked(method: Callable[..., Any], model: Any, arguments: Arguments) -> Any:
    with _call_marks.of_call(model, *arguments):
        return _call(method, model, arguments)


_is_in_compiled_code = getattr(_frames, "get_eval_frame_callback", bool)


def _hide_from_compiler(function: Callable[..., Any]) -> None:
    """Or it would be compiled anew for each module, until torch's limit on that was reached."""
    if hasattr(_frames, "set_code_exec_strategy"):
        actions = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
