"""Calling back right after a module has been imported, without importing it.

Start-up uses this, so it imports no standard module.
"""

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, with only the methods that it has."""

    _spec: "Any"
    _loader: "Any"
    _on_import: "Callable[[str], None]"

    def __init__(self, spec: "ModuleSpec", on_import: "Callable[[str], None]") -> None:
        vars(self).update(_spec=spec, _loader=spec.loader, _on_import=on_import)

    @property  # type: ignore[misc]
    def __class__(self) -> "Any":
        return self._loader.__class__  # for `isinstance`

    def __getattr__(self, name: str) -> "Any":
        found = getattr(object.__getattribute__(self, "_loader"), name)
        if name in ("exec_module", "load_module"):
            return lambda *arguments, **named: self._load(found, *arguments, **named)
        return found

    def __setattr__(self, name: str, value: object) -> None:
        # A hook that replaces a method calls the one it read from here, so it stays out here.
        if name in ("exec_module", "load_module"):
            vars(self)[name] = value
        else:
            setattr(self._loader, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self._loader == other)

    def __hash__(self) -> int:
        return hash(self._loader)

    def __repr__(self) -> str:
        return repr(self._loader)

    def __reduce_ex__(self, protocol: object) -> "tuple[Any, ...]":
        return next, (iter([self._loader]),)  # a copy is the real loader

    def _load(self, method: "Callable[..., Any]", *arguments: "Any", **named: "Any") -> "Any":
        # The module, and whatever inspects it later, sees only its real loader.
        if self._spec.loader is self:
            self._spec.loader = self._loader
        for module in arguments:
            if getattr(module, "__loader__", None) is self:
                module.__loader__ = self._loader
        result = method(*arguments, **named)
        if has_run(self._spec.name):  # else it was a private copy
            self._on_import(self._spec.name)
        return result


def _is_lazy(module: object) -> bool:
    """Whether LazyLoader made it and it is still untouched: reading any attribute would run it."""
    return type(module) is getattr(sys.modules.get("importlib.util"), "_LazyModule", None)


def has_run(name: str) -> bool:
    """Whether the module has been imported, or is being imported."""
    module = sys.modules.get(name)
    if _is_lazy(module):
        # From Python 3.12.3 it keeps that class while it runs.
        state = object.__getattribute__(module, "__spec__").loader_state
        return bool(state.get("is_loading"))
    return module is not None


def is_installed(name: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is not None
    return any(_ask(finder, name, None, None) for finder in list(sys.meta_path))


def _ask(
    finder: "Any", name: str, path: "Sequence[str] | None", target: "ModuleType | None"
) -> "ModuleSpec | None":
    """What the import system would get from this finder."""
    spec: ModuleSpec | None = None
    if hasattr(finder, "find_spec"):
        spec = finder.find_spec(name, path, target)
    elif sys.version_info < (3, 12) and (loader := finder.find_module(name, path)) is not None:
        from importlib.util import spec_from_loader

        spec = spec_from_loader(name, loader)
    return spec


class ImportWatch:
    """A finder that lets the others find the watched modules, and reports each once it has run."""

    def __init__(self, names: "Collection[str]", on_import: "Callable[[str], None]") -> None:
        self._names = names
        self._on_import = on_import
        # Another finder may search all of sys.meta_path, and so come back here.
        self._searches: set[tuple[int, str]] = set()

    def start(self) -> None:
        if not sys.meta_path or sys.meta_path[0] is not self:
            self.stop()
            sys.meta_path.insert(0, self)
        for name in list(self._names):
            if _is_lazy(module := sys.modules.get(name)):
                self._watch_loader(object.__getattribute__(module, "__spec__"))

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        search = (get_ident(), name)
        if name not in self._names or search in self._searches:
            return None
        had_run = has_run(name)
        self._searches.add(search)
        try:
            spec = self._ask_the_others(name, path, target)
        finally:
            self._searches.discard(search)
        if has_run(name) and not had_run:  # a finder imported it to have a look
            self._on_import(name)
        elif spec is not None:
            self._watch_loader(spec)
        return spec

    # Programs call these on every entry of sys.meta_path, since Python's own finders have them.
    def invalidate_caches(self) -> None:
        pass

    if sys.version_info < (3, 12):

        def find_module(self, name: str, path: "Sequence[str] | None" = None) -> object:
            spec = self.find_spec(name, path)
            return None if spec is None else spec.loader

    def _ask_the_others(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None"
    ) -> "ModuleSpec | None":
        finders: list[Any] = list(sys.meta_path)
        later = finders[finders.index(self) + 1 :] if self in finders else finders
        return next(filter(None, (_ask(finder, name, path, target) for finder in later)), None)

    def _watch_loader(self, spec: "ModuleSpec") -> None:
        loader: Any = spec.loader
        if loader is not None and type(loader) is not _NotifyingLoader:
            loader = _NotifyingLoader(spec, self._on_import)
            spec.loader = loader
