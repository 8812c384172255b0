"""`install` and `uninstall`: hooking each runtime now, or as it is imported."""

from __future__ import annotations

import sys
import warnings
from importlib.util import find_spec

from inferpool._errors import HookError
from inferpool._pool import default_pool
from inferpool.integrations._import_watch import ImportWatch
from inferpool.integrations._runtimes import RUNTIMES, hook_of

# Runtimes to hook once imported, and whether a failure is then an error.
_awaited: dict[str, bool] = {}
_hooked: set[str] = set()


def _hook(runtime: str, required: bool) -> None:
    default_pool()
    try:
        hook_of(runtime).install()
    except Exception as error:
        problem = f"inferpool: cannot hook {runtime}: {error}"
        if required:
            raise HookError(problem) from error
        warnings.warn(f"{problem}; it runs on its own allocator", RuntimeWarning, stacklevel=2)
    else:
        _hooked.add(runtime)


def _on_import(runtime: str) -> None:
    required = _awaited.pop(runtime, None)
    if required is not None:
        _hook(runtime, required)


_watch = ImportWatch(_awaited, _on_import)


def install(*runtimes: str) -> None:
    """Put runtimes on the default pool, now or when they are imported."""
    for runtime in runtimes:
        if runtime not in RUNTIMES:
            raise HookError(f"inferpool: {runtime!r} is none of {', '.join(RUNTIMES)}")
        if runtime not in sys.modules and find_spec(runtime) is None:
            raise HookError(f"inferpool: cannot hook {runtime}: it is not installed")
    _watch.start()
    for runtime in runtimes or RUNTIMES:
        if runtime not in _hooked:
            _awaited[runtime] = bool(runtimes) or _awaited.get(runtime, False)
            if runtime in sys.modules:
                _on_import(runtime)


def uninstall() -> None:
    """Send new requests back to each runtime's own allocator. Live blocks stay valid."""
    _watch.stop()
    _awaited.clear()
    while _hooked:
        hook_of(_hooked.pop()).uninstall()
