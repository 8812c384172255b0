"""The runtimes that can be hooked, and what each one's `_hook` module provides.

Start-up uses this, so it imports no standard module.
"""

from inferpool._core_settings import parse_switch, tidy

# Each is the name of a top-level module, of a folder here and of a key in `Stats.by_runtime`.
RUNTIMES = ("numpy", "onnxruntime", "tensorflow", "torch")


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Hook(Protocol):
        """Its module is imported only once the runtime has been, and the default pool exists."""

        def install(self) -> None:
            """Put the runtime on the default pool and prove it with a test allocation.

            Raises HookError with the bare reason, leaving the runtime on its own allocator.
            Works again after `uninstall`, and holds at any limit.
            """

        def uninstall(self) -> None:
            """Send new allocations to the runtime's own allocator. Live blocks stay valid."""

        def exercise(self) -> object:
            """Run a small real computation and return a result that holds 1 MiB or more."""


def hook_of(runtime: str) -> "Hook":
    return __import__(f"inferpool.integrations.{runtime}._hook", fromlist=["install"])


def parse_enable(text: str) -> tuple[str, ...] | None:
    """INFERPOOL_ENABLE: None for off, no names for all that can be hooked, or those that must."""
    value = tidy(text).lower()
    switch = parse_switch(value) if value else False
    if switch is not None:
        return () if switch else None
    names = [tidy(name) for name in value.replace(",", " ").replace(";", " ").split()]
    if not names or not set(names) <= set(RUNTIMES):
        from inferpool._errors import ConfigError

        raise ConfigError(
            f"inferpool: INFERPOOL_ENABLE={text!r} cannot be used: "
            f"give 1, 0 or a list from {','.join(RUNTIMES)}"
        )
    return tuple(dict.fromkeys(names))
