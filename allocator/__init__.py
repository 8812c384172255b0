"""A CPU memory pool for inference runtimes."""

TYPE_CHECKING = False  # start-up imports this package, and must not import `typing`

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
    "is_busy_error",
    "is_limit_error",
    "mark",
    "profile",
    "request",
    "reset_peak",
    "splittable",
    "stats",
    "trim",
    "uninstall",
]

# Names load on first use: the start-up hook imports this package before sys.path is complete,
# when cffi may not be on it yet. The last three entries are the only references to higher layers.
_NAMES_BY_MODULE = {
    "_errors": (
        "CapacityError",
        "ConfigError",
        "HookError",
        "PoolLimitError",
        "is_busy_error",
        "is_limit_error",
    ),
    "_files": ("get_include", "get_library"),
    "_mark": ("mark",),
    "_pool": ("Pool", "configure", "default_pool", "reset_peak", "stats", "trim"),
    "_request": ("request",),
    "_stats": ("Stats",),
    "_tensor": ("Tensor",),
    "profiler._recording": ("profile",),
    "integrations._activation": ("install", "uninstall"),
    "integrations.splitting._splittable": ("splittable",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if TYPE_CHECKING:
    from inferpool._errors import (
        CapacityError,
        ConfigError,
        HookError,
        PoolLimitError,
        is_busy_error,
        is_limit_error,
    )
    from inferpool._files import get_include, get_library
    from inferpool._mark import mark
    from inferpool._pool import Pool, configure, default_pool, reset_peak, stats, trim
    from inferpool._request import request
    from inferpool._stats import Stats
    from inferpool._tensor import Tensor
    from inferpool.integrations._activation import install, uninstall
    from inferpool.integrations.splitting._splittable import splittable
    from inferpool.profiler._recording import profile
else:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                home = __import__(f"inferpool.{module}", fromlist=[name])
                value = globals()[name] = getattr(home, name)
                return value
        raise AttributeError(f"module 'inferpool' has no attribute {name!r}")
