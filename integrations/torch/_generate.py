"""Under a limit, transformers' `generate` is one request: its cache lives from step to step."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any

from inferpool.integrations._import_watch import ImportWatch
from inferpool.integrations.torch._compiling import is_compiling
from inferpool.integrations.torch._requests import run_as_request

_MODULE = "transformers.generation.utils"
# With the prompt's shape, these decide how large the cache gets.
_SIZE_OPTIONS = ("max_new_tokens", "max_length", "num_beams", "num_return_sequences")

_is_enabled = False


def set_enabled(enabled: bool) -> None:
    """Once wrapped, the method stays so and only passes calls on."""
    global _is_enabled
    _is_enabled = enabled
    if not enabled:
        _watch.stop()
    elif hasattr(sys.modules.get(_MODULE), "GenerationMixin"):
        _wrap_generate(_MODULE)
    else:
        _watch.start()


@cache
def _wrap_generate(module: str) -> None:
    mixin = sys.modules[module].GenerationMixin
    original = mixin.generate

    @wraps(original)
    def generate(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        run: Callable[[], Any] = partial(original, self, *args, **kwargs)
        try:
            if not _is_enabled or is_compiling():
                return run()
            name = f"{type(self).__name__}.generate"
            return run_as_request(run, self, name, (_size_options(self, kwargs), args, kwargs))
        finally:
            del args, kwargs, run  # a traceback keeps this frame

    mixin.generate = generate


def _size_options(model: Any, kwargs: dict[str, Any]) -> list[SimpleNamespace]:
    """Each as an input with one axis of that length."""
    config = kwargs.get("generation_config") or getattr(model, "generation_config", None)
    values = (kwargs.get(name) or getattr(config, name, None) for name in _SIZE_OPTIONS)
    return [SimpleNamespace(shape=(value if type(value) is int else 1,)) for value in values]


_watch = ImportWatch([_MODULE], _wrap_generate)
