"""The runtimes that can be hooked, and what each one's `_hook` module provides."""

from __future__ import annotations

from importlib import import_module
from typing import Protocol, cast

from inferpool._errors import ConfigError
from inferpool._settings import parse_switch, tidy

# Each is the name of a top-level module, of a folder here and of a key in `Stats.by_runtime`.
RUNTIMES = ("numpy", "onnxruntime", "tensorflow", "torch")


class Hook(Protocol):
    """Its module is imported only once the runtime has been, and the default pool exists."""

    def install(self) -> None:
        """Put the runtime on the default pool and prove it with a test allocation.

        Raises HookError with the bare reason, leaving the runtime on its own allocator.
        Works again after `uninstall`, and holds at any limit.
        """

    def uninstall(self) -> None:
        """Send new requests to the runtime's own allocator. Live blocks stay valid."""

    def exercise(self) -> object:
        """Run a small real computation and return a result that holds 1 MiB or more."""


def hook_of(runtime: str) -> Hook:
    return cast(Hook, import_module(f"inferpool.integrations.{runtime}._hook"))


def parse_enable(text: str) -> tuple[str, ...] | None:
    """INFERPOOL_ENABLE: None for off, no names for all that can be hooked, or those that must."""
    value = tidy(text).lower()
    switch = parse_switch(value) if value else False
    if switch is not None:
        return () if switch else None
    names = [tidy(name) for name in value.replace(",", " ").replace(";", " ").split()]
    if not names or not set(names) <= set(RUNTIMES):
        raise ConfigError(
            f"inferpool: INFERPOOL_ENABLE={text!r} cannot be used: "
            f"give 1, 0 or a list from {','.join(RUNTIMES)}"
        )
    return tuple(dict.fromkeys(names))
