"""A CPU memory pool for inference runtimes."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from inferpool._errors import CapacityError, ConfigError, HookError, PoolLimitError, is_limit_error
from inferpool._files import get_include, get_library
from inferpool._pool import Pool, configure, default_pool, reset_peak, stats, trim
from inferpool._stats import Stats
from inferpool._tensor import Tensor

__all__ = [
    "CapacityError",
    "ConfigError",
    "HookError",
    "Pool",
    "PoolLimitError",
    "Stats",
    "Tensor",
    "configure",
    "default_pool",
    "get_include",
    "get_library",
    "install",
    "is_limit_error",
    "reset_peak",
    "stats",
    "trim",
    "uninstall",
]

# The only references to the layers above this one, resolved on first use.
_LAZY = {
    "install": "inferpool.integrations._activation",
    "uninstall": "inferpool.integrations._activation",
}

if _TYPE_CHECKING:
    from inferpool.integrations._activation import install, uninstall
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'inferpool' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(_LAZY[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
