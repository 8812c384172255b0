"""Passing the state of `install` and `configure` to workers that start without a fork.

It travels in the pickles that multiprocessing sends to each new worker. The environment would
reach every other child too, and not the workers of a fork server that is running already.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

Restore = Callable[[Any], None]

# An expression for `eval`, since a pickle cannot make an import conditional. docs/settings.md
# promises that a worker whose Python lacks inferpool runs as usual, and a plain reference to
# `receive` would kill it while it unpickles. So it would any worker that has no sys.path yet.
_RECEIVE = (
    "getattr(find_spec('inferpool'), 'origin', None)"
    " and import_module('inferpool._workers').receive(state_bytes)"
)

_parts: dict[Restore, Callable[[], object]] = {}


class _WorkerState:
    """Collected as it is pickled, so a worker gets the state at its own start."""

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        state_bytes = pickle.dumps([(restore, describe()) for restore, describe in _parts.items()])
        names = {"find_spec": find_spec, "import_module": import_module, "state_bytes": state_bytes}
        return eval, (_RECEIVE, names)


def receive(state_bytes: bytes) -> _WorkerState:
    import pickle

    for restore, state in pickle.loads(state_bytes):
        restore(state)
    return _WorkerState()  # for this worker's own workers


def pass_to_workers(
    restore: Restore, describe: Callable[[], object], *, first: bool = False
) -> None:
    """Have each later worker call `restore(describe())`, perhaps twice."""
    global _parts
    _parts = {restore: describe} | _parts if first else _parts | {restore: describe}
    # Every Process copies this, loky's too. A worker unpickles it after it has imported the main
    # module, so it overrules what that module's own calls have done again.
    process = import_module("multiprocessing").current_process()
    process._config["inferpool"] = _WorkerState()
    _patch_spawn()


@cache
def _patch_spawn() -> None:
    """Send the state before the worker imports the main module too, which may load a model."""
    spawn: Any = import_module("multiprocessing.spawn")
    original = spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(*arguments: Any, **named: Any) -> Any:
        return original(*arguments, **named) | {"inferpool": _WorkerState()}

    spawn.get_preparation_data = get_preparation_data
