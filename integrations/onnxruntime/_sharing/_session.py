"""Loading a session from the store, where its graph is optimized and its weights are packed."""

from __future__ import annotations

import json
import os
import shutil
import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from inferpool._ffi import lib
from inferpool._units import format_size
from inferpool.integrations.onnxruntime import _native
from inferpool.integrations.onnxruntime._sharing import _graphs, _node_order, _processor
from inferpool.integrations.onnxruntime._sharing._options import Options
from inferpool.integrations.onnxruntime._sharing._saved_model import lay_out
from inferpool.integrations.onnxruntime._sharing._source import Source, locations_in
from inferpool.integrations.weights import _policy
from inferpool.integrations.weights._errors import NOT_ENCRYPTED, NotSharedError
from inferpool.integrations.weights._outcomes import attempt
from inferpool.integrations.weights._store import EntrySpec, Store

OLDEST_VERSION = (1, 22)
# Part of the key. Raise it when a build makes or checks something new, so old entries go unused.
_BUILD_VERSION = 2
_MODEL, _FACTS = "model.onnx", "facts.json"
# An entry must spare each worker this part of the model's size, to be worth a copy of all of it.
_LEAST_SAVING = 0.1
_AS_SAVED: dict[str, Any] = {
    "graph_optimization_level": _native.extension.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "execution_order": _node_order.AS_LISTED,
}
_QUIET: dict[str, Any] = {"log_severity_level": 4, "enable_profiling": False}
# Azure's runs no node; it is in every list that comes from `get_available_providers()`.
_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}


class SharedSession:
    """`create` makes the native session of `owner` from the model and options that it holds."""

    def __init__(self, owner: Any, create: Callable[[], None]) -> None:
        self._owner, self._create, self._untouched = owner, create, dict(vars(owner))
        self._path = os.fsdecode(owner._model_path or "")
        size = format_size(len(owner._model_bytes or b""))
        self._name = str(Path(self._path).absolute()) if self._path else f"a model of {size}"
        self._has_built = False

    def load(self, folder: str, may_be_seeded: bool, arguments: Any, named: Any) -> bool:
        """If it cannot be shared, the owner is left as it was."""

        def share(store: Store) -> None:
            self._share(store, may_be_seeded, *arguments, **named)

        is_shared = False
        try:
            is_shared = attempt(folder, self._name, share)
        finally:
            if not is_shared:
                self._restore()
        return is_shared

    def _share(
        self,
        store: Store,
        may_be_seeded: bool,
        providers: Any,
        provider_options: Any,
        disabled_optimizers: Any = None,
    ) -> None:
        if not self._path:
            raise NotSharedError(f"it was given as bytes, {NOT_ENCRYPTED}")
        if _native.version < OLDEST_VERSION:
            needed = "{}.{}".format(*OLDEST_VERSION)
            raise NotSharedError(f"ONNX Runtime {_native.version_text} is older than {needed}")
        if self._owner._read_config_from_model:
            raise NotSharedError("it takes its options from the model")
        if not isinstance(disabled_optimizers, set | frozenset | list | tuple | None):
            raise NotSharedError("its disabled_optimizers can be read only once")
        options = Options(self._owner._sess_options)
        chosen = _provider_identity(providers, provider_options)
        source = Source(self._path, store.digests)
        if source.bytes < _policy.SMALLEST_BYTES:
            raise NotSharedError(f"it is smaller than {format_size(_policy.SMALLEST_BYTES)}")
        # Constants are folded on this thread, which may have been told to flush denormal numbers.
        flushes = sys.float_info.min / 2 == 0
        disabled = sorted(disabled_optimizers or ())
        identity = [_BUILD_VERSION, source.digests, options.identity(), chosen, disabled]
        entry = store.obtain(
            EntrySpec(
                identity=[*identity, flushes, _runtime(), _processor.identity()],
                runtime=f"onnxruntime {_native.version_text}",
                source=self._name,
                weight_bytes=source.bytes,
                working_bytes=4 * source.bytes,
                build=partial(self._build, source, options),
            )
        )
        facts = json.loads((entry / _FACTS).read_bytes())
        if may_be_seeded and facts["depends_on_set_seed"]:
            raise NotSharedError(
                "its random numbers would change if set_seed() was called, "
                "which it was, or may have been before the hook was installed"
            )
        _policy.require_mappings(facts["mappings"])
        self._open(entry / _MODEL, options.copy(**_AS_SAVED))
        self._show_as_given(options)
        _count_as_in_use(self._owner._sess, source.bytes)
        if self._has_built:
            _policy.note_stored([self._owner._sess])

    def _show_as_given(self, options: Options) -> None:
        self._owner._model_path = self._untouched["_model_path"]
        # These options are the session's own copy, in which it reads those two only as it loads.
        for name in _AS_SAVED:
            setattr(self._owner._sess_options, name, options.properties[name])

    def _build(self, source: Source, options: Options, draft: Path) -> str | None:
        """Fill the entry's folder, or return why this model can never be shared."""
        self._has_built = True
        _native.turn_telemetry_off()
        # A random name, so that no graph can ever meet the weights of another build.
        model, weights = draft / _MODEL, draft / f"weights-{os.urandom(8).hex()}.bin"
        saving = {
            "session.optimized_model_external_initializers_file_name": weights.name,
            "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
        }
        if options.entries.get("session.disable_prepacking") != "1":
            saving["session.save_external_prepacked_constant_initializers"] = "1"
        copy = source.copy_to(draft / "source")
        self._open(copy, options.copy(saving, optimized_model_filepath=str(model), **_QUIET))
        mapped_anyway = _policy.mapped_bytes(f"/{draft.name}/source/")
        interface = self._close()
        if not weights.exists():
            return "it has no weights that can be mapped"
        saved = lay_out(_node_order.listed_as_run(model.read_bytes(), copy), weights)
        shutil.rmtree(draft / "source")
        if locations_in(saved) & set(source.digests):
            return "ONNX Runtime cannot save all of its external data"
        # ONNX Runtime finds saved packed weights by name, and would give a node the wrong ones.
        if names := _graphs.shadowed_initializers(saved):
            return f"a subgraph reuses the outer name {os.fsdecode(min(names))!r} for a weight"
        model.write_bytes(saved)
        # At most one for each weight, and one for its packed copy.
        mappings = 2 * saved.count(os.fsencode(weights.name))
        facts = {"mappings": mappings, "depends_on_set_seed": _graphs.depends_on_set_seed(saved)}
        (draft / _FACTS).write_text(json.dumps(facts))
        _policy.require_mappings(mappings)
        again = draft / "again.onnx"
        self._open(model, options.copy(optimized_model_filepath=str(again), **_AS_SAVED, **_QUIET))
        saving_per_worker = _policy.mapped_bytes(weights.name) - mapped_anyway
        if self._close() != interface:
            return "once saved, it would describe its inputs, outputs or metadata differently"
        if saving_per_worker < _LEAST_SAVING * source.bytes:
            if mapped_anyway:
                return "they are mapped already from its data files, which workers share"
            return f"a worker would save only {format_size(saving_per_worker)}"
        saved_again = again.read_bytes()
        again.unlink()
        return _difference(saved, saved_again, options)

    def _open(self, model: Path, options: Any) -> None:
        vars(self._owner).update(_model_path=str(model), _sess_options=options)
        try:
            self._create()
        except Exception as error:
            raise NotSharedError(f"ONNX Runtime could not save or load it: {error}") from None
        if others := set(self._owner.get_providers()) - _PROVIDERS:
            raise NotSharedError(f"it uses {min(others)}")

    def _close(self) -> list[object]:
        """Drop the open session, and return all that it said about itself."""
        owner = self._owner
        meta = owner._model_meta
        groups = (owner._inputs_meta, owner._outputs_meta, owner._overridable_initializers)
        interface: list[object] = [
            [[(value.name, value.type, value.shape) for value in group] for group in groups],
            {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")},
        ]
        self._restore()
        return interface

    def _restore(self) -> None:
        vars(self._owner).clear()
        vars(self._owner).update(self._untouched)


def _difference(saved: bytes, saved_again: bytes, options: Options) -> str | None:
    if _graphs.all_wiring(saved_again) != _graphs.all_wiring(saved):
        return "ONNX Runtime would change or reorder its nodes when it loads the saved one"
    in_sequence = _native.extension.ExecutionMode.ORT_SEQUENTIAL
    trial = options.copy(execution_mode=in_sequence, **_AS_SAVED, **_QUIET)
    if not _node_order.follows_the_list(trial):
        return "ONNX Runtime would run the saved nodes in another order"
    return None


def _count_as_in_use(session: object, size: int) -> None:
    """Otherwise `auto` would count mapped weights that no run has read yet as free memory."""
    lib.inferpool_private_count_stored_weights(size)
    weakref.finalize(session, lib.inferpool_private_count_stored_weights, -size).atexit = False


def _provider_identity(providers: Any, provider_options: Any) -> list[str]:
    """The options that the providers are given. Their names change nothing, if they may be used."""
    pairs = [each if isinstance(each, tuple) else (each, {}) for each in providers or ()]
    available = _native.extension.get_available_providers()
    if others := [name for name, _ in pairs if name in available and name not in _PROVIDERS]:
        raise NotSharedError(f"it uses {others[0]}")
    given = [*(options for _, options in pairs), *(provider_options or ())]
    return [repr(options) for options in given if options]


@cache
def _runtime() -> list[object]:
    extension = _native.extension
    return [_native.version_text, extension.get_build_info(), extension.get_available_providers()]
