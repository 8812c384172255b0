"""Importing a hook when the program has modules with standard names, such as its own `queue.py`."""

import os
import sys
from _frozen_importlib_external import PathFinder
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class StandardImports:
    """Inside this block the thread imports the standard modules; after it, the program's again."""

    def __enter__(self) -> None:
        self._thread = get_ident()
        self._shadowed = {name for name in _shadowed_names() if not _is_standard_one_loaded(name)}
        if self._shadowed:
            self._programs = _take_from_sys_modules(self._shadowed)
            # A new list, since an import on another thread may be going through the old one.
            sys.meta_path = [self, *sys.meta_path]

    def __exit__(self, *_: object) -> None:
        if self._shadowed:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            _take_from_sys_modules(self._shadowed)
            sys.modules.update(self._programs)

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name not in self._shadowed or get_ident() != self._thread:
            return None
        return PathFinder.find_spec(name, sys.path[_position_of_standard_library() :])


def _standard_library() -> str:
    return getattr(os, "__file__", "").rpartition("/")[0]


def _position_of_standard_library() -> int:
    return sys.path.index(_standard_library()) if _standard_library() in sys.path else 0


def _shadowed_names() -> set[str]:
    names = set()
    for folder in sys.path[: _position_of_standard_library()]:
        try:
            entries = os.listdir(folder or ".")  # noqa: PTH208
        except (OSError, TypeError, ValueError):
            continue
        for entry in entries:
            name = entry.removesuffix(".py")
            # A folder without __init__.py hides nothing.
            source = f"{folder or '.'}/{entry}{'/__init__.py' if name == entry else ''}"
            if name in sys.stdlib_module_names and os.access(source, os.R_OK):
                names.add(name)
    return names.difference(sys.builtin_module_names)


def _is_standard_one_loaded(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return file.startswith(f"{_standard_library()}/")


def _take_from_sys_modules(packages: set[str]) -> "dict[str, ModuleType]":
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}
