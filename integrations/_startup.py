"""INFERPOOL_ENABLE: what inferpool.pth or inferpool.start runs while the interpreter starts."""

from __future__ import annotations

import builtins
import os
import sys
from contextlib import suppress

_started = False


def _stop_program(problem: object) -> None:
    # `site` would print an exception and carry on, and so might the program.
    with suppress(Exception):
        sys.stdout.flush()
    with suppress(Exception):
        sys.stderr.write(" ".join(str(problem).splitlines()) + "\n")
        sys.stderr.flush()
    os._exit(2)


def _activate() -> None:
    # The hooks need it and NumPy does not. Later, the name could find a script of the program's.
    import copy  # noqa: F401

    try:
        from inferpool._errors import ConfigError, HookError
        from inferpool._settings import validate
        from inferpool.integrations._activation import activate
        from inferpool.integrations._runtimes import parse_enable
    except ImportError as error:
        if "subinterpreter" in str(error):
            return None  # an isolated one cannot load the runtimes either
        return _stop_program(f"inferpool: INFERPOOL_ENABLE is set, but it cannot load: {error}")
    try:
        runtimes = parse_enable(os.environ.get("INFERPOOL_ENABLE", ""))
        if runtimes is not None:
            validate({})
            activate(runtimes, _stop_program)
    except (ConfigError, HookError) as error:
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
