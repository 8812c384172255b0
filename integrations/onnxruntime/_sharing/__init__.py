"""Loading sessions from the weight store. The other modules are imported only if there is one."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import onnxruntime

from inferpool.integrations.onnxruntime._native import Method
from inferpool.integrations.weights._settings import chosen_folder

# The seed cannot be read, so a call is ruled out only if the hook came with the runtime's import.
_may_be_seeded = not getattr(onnxruntime.__spec__, "_initializing", False)


def prepare() -> None:
    """Resolve a relative store before a `chdir`, and import the code before workers are forked."""
    if chosen_folder():
        import_module(f"{__name__}._session")


def set_seed(original: Method, *arguments: Any, **named: Any) -> Any:
    global _may_be_seeded
    _may_be_seeded = True
    return original(*arguments, **named)


def load_from_store(owner: Any, load: Callable[[], None], *arguments: Any, **named: Any) -> bool:
    """Whether the public session `owner` was loaded from the store. If not, it is unchanged.

    `load` gives it a session of the model and options that it holds. The remaining arguments are
    those of `_create_inference_session`.
    """
    if not (folder := chosen_folder()):
        return False
    from inferpool.integrations.onnxruntime._sharing._session import SharedSession

    return SharedSession(owner, load).load(folder, _may_be_seeded, arguments, named)
