"""Handing what the program asked for down to workers that start without a fork.

It travels in the pickles that multiprocessing sends to each new worker. The environment would
reach every other child too, and not the workers of a fork server that is running already.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

Adopt = Callable[[Any], None]

# An expression for `eval`, since a pickle cannot make an import conditional. docs/settings.md
# promises that a worker whose Python lacks inferpool runs as usual, and a plain reference to
# `receive` would kill it while it unpickles. So it would a worker that has no sys.path yet.
_RECEIVE = (
    "getattr(find_spec('inferpool'), 'origin', None)"
    " and import_module('inferpool._workers').receive(parcel)"
)

_parts: dict[Adopt, Callable[[], object]] = {}


class _Parcel:
    """Packed as it is pickled, so a worker gets the state at its own start."""

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        parcel = pickle.dumps([(adopt, describe()) for adopt, describe in _parts.items()])
        names = {"find_spec": find_spec, "import_module": import_module, "parcel": parcel}
        return eval, (_RECEIVE, names)


def receive(parcel: bytes) -> _Parcel:
    import pickle

    for adopt, state in pickle.loads(parcel):
        adopt(state)
    return _Parcel()  # for this worker's own workers


def hand_down(adopt: Adopt, describe: Callable[[], object], *, first: bool = False) -> None:
    """Have each later worker call `adopt(describe())`, perhaps twice."""
    global _parts
    _parts = {adopt: describe} | _parts if first else _parts | {adopt: describe}
    # Every Process copies this, loky's too. A worker unpickles it after it has imported the main
    # module, so it overrules what that module's own calls have done again.
    process = import_module("multiprocessing").current_process()
    process._config["inferpool"] = _Parcel()
    _send_ahead_of_the_main_module()


@cache
def _send_ahead_of_the_main_module() -> None:
    """That module may load a model as it is imported."""
    spawn: Any = import_module("multiprocessing.spawn")
    original = spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(*arguments: Any, **named: Any) -> Any:
        return original(*arguments, **named) | {"inferpool": _Parcel()}

    spawn.get_preparation_data = get_preparation_data
