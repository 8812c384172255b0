"""INFERPOOL_ENABLE: what inferpool.pth or inferpool.start runs while the interpreter starts.

The script's folder is not on sys.path yet, so a standard module that was imported now would hide
the program's own module of that name. Until a runtime is imported, or an error is due, this module
and those that it uses import only what the interpreter has loaded already.
"""

import builtins
import os
import sys

_started = False


def _stop_program(problem: object) -> None:
    # `site` would print an exception and carry on, and so might the program.
    try:
        try:
            sys.stdout.flush()
        finally:
            sys.stderr.write(" ".join(str(problem).splitlines()) + "\n")
            sys.stderr.flush()
    finally:
        os._exit(2)


def _activate() -> None:
    try:
        from inferpool._ffi import ffi, lib
        from inferpool.integrations._activation import activate
        from inferpool.integrations._runtimes import parse_enable
    except ImportError as error:
        if "subinterpreter" in str(error):
            return None  # an isolated one cannot load the runtimes either
        return _stop_program(f"inferpool: INFERPOOL_ENABLE is set, but it cannot load: {error}")
    try:
        runtimes = parse_enable(os.environ.get("INFERPOOL_ENABLE", ""))
        if runtimes is not None:
            if lib.inferpool_private_validate([ffi.NULL]):
                _stop_program(ffi.string(lib.inferpool_last_error()).decode(errors="replace"))
            activate(runtimes, _stop_program)
    except Exception as error:
        _stop_program(error)


class _AfterSitePackages:
    """Activates when `site` looks for sitecustomize, which is when sys.path is complete."""

    waiting = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "sitecustomize" and self.waiting:
            self.waiting = False
            # A new list, since this import is going through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            _activate()


def start() -> None:
    global _started
    # A virtual environment's .pth files can be read twice.
    if _started:
        return
    _started = True
    # `site` adds `copyright` once it has read every .pth file.
    if hasattr(builtins, "copyright") or "sitecustomize" in sys.modules:
        _activate()
    else:
        sys.meta_path.insert(0, _AfterSitePackages())
