"""`install` and `uninstall`: hooking each runtime now, or as it is imported.

Start-up uses this, so whatever needs a standard module is imported only where it is used.
"""

import os
import sys
from _thread import RLock

from inferpool._core_settings import read_settings
from inferpool._ffi import lib
from inferpool.integrations import _notices
from inferpool.integrations._import_watch import ImportWatch, has_run, is_installed
from inferpool.integrations._runtimes import RUNTIMES, hook_of
from inferpool.integrations._standard_imports import StandardImports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from inferpool._pool import Pool

    OnError = Callable[[Exception], None]

_TESTED_MACHINES = ("x86_64", "aarch64")


class _PendingHook:
    def __init__(self, required: bool, on_error: "OnError") -> None:
        self.required, self.on_error = required, on_error


# Runtimes to hook once they are imported.
_pending: dict[str, _PendingHook] = {}
_hooked: set[str] = set()
# For workers: the runtimes given to `install`, each with whether it was named.
_installed: dict[str, bool] = {}
_has_uninstalled = False
# One each: a hook runs inside its runtime's import, and a shared lock could cross an import lock.
_locks: dict[str, RLock] = {}


def _renew_locks() -> None:
    _locks.update((runtime, RLock()) for runtime in RUNTIMES)


_renew_locks()
os.register_at_fork(after_in_child=_renew_locks)


def _raise(error: Exception) -> None:
    raise error


def _default_pool() -> "Pool":
    from inferpool._pool import default_pool

    return default_pool()


def _hook_error(reason: str) -> Exception:
    from inferpool._errors import HookError

    return HookError(f"inferpool: {reason}")


def _tell_later_workers() -> None:
    from inferpool._workers import pass_to_workers

    pass_to_workers(_inherit, _describe)


def is_hooked(runtime: str) -> bool:
    """False while its hook is still proving itself."""
    return runtime in _hooked


def _hook(runtime: str) -> None:
    machine = os.uname().machine
    if machine not in _TESTED_MACHINES:
        raise _hook_error(f"the hook has not been tested on {machine}")
    if read_settings()["trace"][0] != "none":
        from inferpool.profiler._recording import attach

        attach()
    lib.inferpool_private_begin_probe()
    try:
        hook_of(runtime).install()
    finally:
        lib.inferpool_private_end_probe(_default_pool()._handle)
    _hooked.add(runtime)
    lib.inferpool_private_set_hooked(_default_pool()._handle, runtime.encode(), True)


def _on_import(runtime: str) -> None:
    with _locks[runtime]:
        pending = _pending.pop(runtime, None)
        if pending is None or runtime in _hooked:
            return None
        with StandardImports():
            from inferpool._errors import ConfigError

            has_pool = False
            try:
                _default_pool()
                has_pool = True
                _hook(runtime)
            except Exception as cause:
                if not has_pool and isinstance(cause, ConfigError | MemoryError):
                    return pending.on_error(cause)
                reason = str(cause).removeprefix("inferpool: ")
                error = _hook_error(f"cannot hook {runtime}: {reason}")
                error.__cause__ = cause
                (pending.on_error if pending.required else _notices.warn_of_miss)(error)


_watch = ImportWatch(_pending, _on_import)


def _report_missed_imports() -> None:
    for runtime in filter(has_run, list(_pending)):
        # A mock, or a folder that happens to have the name, has no file.
        if getattr(sys.modules[runtime], "__file__", None):
            _notices.warn_of_miss(
                f"inferpool: cannot hook {runtime}: another import hook loaded it"
            )


def _at_exit(function: "Callable[[], None]") -> None:
    """`atexit` is built in and keeps its list in the interpreter, so it need not stay imported."""
    was_imported = "atexit" in sys.modules
    __import__("atexit").register(function)
    if not was_imported:
        del sys.modules["atexit"]


_at_exit(_report_missed_imports)


def _announce(runtimes: "Sequence[str]") -> None:
    if _notices.is_verbose():
        settings = read_settings()
        given = [n for n in ("memory", "limit", "shared_limit") if settings[n][1] != "default"]
        limits = ", ".join("{} {} ({})".format(n, *settings[n]) for n in given or ["limit"])
        hooks = ", ".join(filter(is_installed, runtimes))
        _notices.print_verbose_line(f"hooks {hooks or 'nothing'}; {limits}")


def _schedule(runtime: str, pending: _PendingHook) -> None:
    if runtime not in _hooked and (pending.required or runtime not in _pending):
        _pending[runtime] = pending
    _watch.start()
    if has_run(runtime):
        __import__(runtime)  # waits if another thread is still importing it
        _on_import(runtime)


def _unhook(runtime: str) -> None:
    with _locks[runtime]:
        _pending.pop(runtime, None)
        _installed.pop(runtime, None)
        if runtime in _hooked:
            hook_of(runtime).uninstall()
            _hooked.remove(runtime)
            lib.inferpool_private_set_hooked(_default_pool()._handle, runtime.encode(), False)


def _is_hooked_or_pending(runtime: str) -> bool:
    return runtime in _hooked or runtime in _pending


def _describe() -> tuple[bool, dict[str, bool]]:
    """What a worker needs to do as this process did, less what has failed here."""
    return _has_uninstalled, {
        r: named for r, named in _installed.items() if _is_hooked_or_pending(r)
    }


def _inherit(state: tuple[bool, dict[str, bool]]) -> None:
    global _has_uninstalled
    _has_uninstalled, installed = state
    for runtime in RUNTIMES if _has_uninstalled else ():
        if runtime not in installed:
            _unhook(runtime)
    if new := [runtime for runtime in installed if not _is_hooked_or_pending(runtime)]:
        _announce(new)
    for runtime in new:
        # An error now would end the worker as it starts, and a pool would replace it for ever.
        on_error = _notices.warn_of_miss if has_run(runtime) else _raise
        _schedule(runtime, _PendingHook(installed[runtime], on_error))
    _installed.update(installed)
    _tell_later_workers()


def activate(named: "Sequence[str]", on_error: "OnError") -> None:
    """Hook the named runtimes, or with no names all that can be, warning of the rest."""
    for runtime in named:
        if runtime not in RUNTIMES:
            raise _hook_error(f"{runtime!r} is none of {', '.join(RUNTIMES)}")
        if not is_installed(runtime):
            raise _hook_error(f"cannot hook {runtime}: it is not installed")
    _announce(named or RUNTIMES)
    for runtime in named or RUNTIMES:
        _schedule(runtime, _PendingHook(bool(named), on_error))


def install(*runtimes: str) -> None:
    """Put runtimes on the default pool, now or when they are imported, here and in later workers.

    With no names that is every supported one, with a warning for each that cannot be hooked.
    A named one that cannot be raises HookError, here or from its import.
    """
    _default_pool()
    _notices.warnings_may_raise = True
    try:
        activate(runtimes, _raise)
    finally:
        for runtime in filter(_is_hooked_or_pending, runtimes or RUNTIMES):
            _installed[runtime] = bool(runtimes) or _installed.get(runtime, False)
        _tell_later_workers()


def uninstall() -> None:
    """Send new allocations back to each runtime's own allocator. Live blocks stay valid."""
    global _has_uninstalled
    _watch.stop()
    _pending.clear()
    for runtime in RUNTIMES:
        _unhook(runtime)
    _has_uninstalled = True
    _tell_later_workers()
