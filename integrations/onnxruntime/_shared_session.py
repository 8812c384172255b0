"""Loading a session from the store, where its graph is optimized and its weights are packed."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from inferpool._ffi import lib
from inferpool._units import format_size
from inferpool.integrations.onnxruntime import _native, _saved_model
from inferpool.integrations.onnxruntime._model_source import Source, locations_in
from inferpool.integrations.onnxruntime._shared_options import DATA_FOLDER, Options
from inferpool.integrations.weights._attempts import attempt
from inferpool.integrations.weights._errors import NotSharedError
from inferpool.integrations.weights._store import Recipe, Store

OLDEST_VERSION = (1, 22)
_MODEL, _GIVEN_BYTES = "model.onnx", "given.onnx"
_SMALLEST_MODEL_BYTES = 64 << 10
_AS_SAVED = _native.extension.GraphOptimizationLevel.ORT_DISABLE_ALL
_UNOBSERVED: dict[str, Any] = {"log_severity_level": 4, "enable_profiling": False}
# Azure's runs no node; it is in every list that comes from `get_available_providers()`.
_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}
_RANDOM_OPERATOR = re.compile(rb"\x22[\x0b-\x11](Random(Normal|Uniform)|Multinomial)")


class SharedSession:
    """`create` makes the native session of `owner` from the model and options that it holds."""

    def __init__(self, owner: Any, create: Callable[[], None]) -> None:
        self._owner, self._create, self._untouched = owner, create, dict(vars(owner))
        self._model: str | bytes = owner._model_path or owner._model_bytes or b""
        is_path = isinstance(self._model, str)
        size = format_size(len(self._model))
        self._name = str(Path(str(self._model)).absolute()) if is_path else f"a model of {size}"

    def load(self, folder: str, is_seeded: bool, arguments: Any, named: Any) -> bool:
        """If it cannot be shared, the owner is left as it was."""

        def share(store: Store) -> None:
            self._share(store, is_seeded, *arguments, **named)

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
        is_seeded: bool,
        providers: Any,
        provider_options: Any,
        disabled_optimizers: Any = None,
    ) -> None:
        if _native.version < OLDEST_VERSION:
            needed = "{}.{}".format(*OLDEST_VERSION)
            raise NotSharedError(f"ONNX Runtime {_native.version_text} is older than {needed}")
        if self._owner._read_config_from_model:
            raise NotSharedError("it takes its options from the model")
        if not isinstance(disabled_optimizers, set | frozenset | list | tuple | None):
            raise NotSharedError("its disabled_optimizers can be read only once")
        options = Options(self._owner._sess_options)
        chosen = _provider_identity(providers, provider_options)
        source = Source(self._model, options.entries.get(DATA_FOLDER), store.digests)
        if source.bytes < _SMALLEST_MODEL_BYTES:
            raise NotSharedError(f"it is smaller than {format_size(_SMALLEST_MODEL_BYTES)}")
        is_bytes = isinstance(self._model, bytes)
        # Constants are folded on this thread, which may have been told to flush denormal numbers.
        flushes = sys.float_info.min / 2 == 0
        disabled = sorted(disabled_optimizers or ())
        identity = [source.digests, is_bytes, options.identity(), chosen, disabled]
        entry = store.obtain(
            Recipe(
                identity=[*identity, flushes, _runtime(), processor()],
                runtime=f"onnxruntime {_native.version_text}",
                source=self._name,
                weight_bytes=source.bytes,
                working_bytes=(5 if is_bytes else 4) * source.bytes,
                build=partial(self._build, source, options),
            )
        )
        if is_seeded and _RANDOM_OPERATOR.search((entry / _MODEL).read_bytes()):
            raise NotSharedError("after set_seed(), its random numbers depend on its nodes' order")
        self._open(entry / _MODEL, options.copy(graph_optimization_level=_AS_SAVED))
        self._show_as_given(entry, options)
        _count_as_in_use(self._owner._sess, source.bytes)

    def _show_as_given(self, entry: Path, options: Options) -> None:
        owner = self._owner
        owner._model_path = self._untouched["_model_path"]
        if isinstance(self._model, bytes):
            with (entry / _GIVEN_BYTES).open("rb") as file:
                owner._model_bytes = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        # The session's own copy, in which these two are read only while it loads.
        shown = owner._sess_options
        shown.graph_optimization_level = options.properties["graph_optimization_level"]
        if DATA_FOLDER in options.entries:
            shown.add_session_config_entry(DATA_FOLDER, options.entries[DATA_FOLDER])

    def _build(self, source: Source, options: Options, draft: Path) -> str | None:
        # A name of its own, so that no graph can ever meet the weights of another build.
        model, weights = draft / _MODEL, draft / f"weights-{os.urandom(8).hex()}.bin"
        saving = {
            "session.optimized_model_external_initializers_file_name": weights.name,
            "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
        }
        if options.entries.get("session.disable_prepacking") != "1":
            saving["session.save_external_prepacked_constant_initializers"] = "1"
        copy = source.copy_to(draft / "source")
        self._open(copy, options.copy(saving, optimized_model_filepath=str(model), **_UNOBSERVED))
        interface = self._close()
        if isinstance(self._model, bytes):
            copy.rename(draft / _GIVEN_BYTES)
        shutil.rmtree(draft / "source")
        if weights.exists():
            _saved_model.mend(model, weights)
        if locations_in(model.read_bytes()) & set(source.digests):
            return "ONNX Runtime cannot save all of its external data"
        again = draft / "again.onnx"
        as_saved = {"graph_optimization_level": _AS_SAVED, "optimized_model_filepath": str(again)}
        self._open(model, options.copy(None, **as_saved, **_UNOBSERVED))
        if self._close() != interface:
            return "once saved, it would describe its inputs, outputs or metadata differently"
        if _saved_model.wiring_of(again) != _saved_model.wiring_of(model):
            return "ONNX Runtime would change its graph again when it loads the saved one"
        again.unlink()
        return None

    def _open(self, model: Path, options: Any) -> None:
        vars(self._owner).update(_model_path=str(model), _model_bytes=None, _sess_options=options)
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


def _count_as_in_use(session: object, size: int) -> None:
    """Or `auto` would take pages that the kernel has not seen used for room."""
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


@cache
def processor() -> list[object]:
    """Its kind and its vector instructions. NumPy asks the processor, which an emulator may be."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    return [
        re.findall(r"^(?:vendor_id|cpu family|model)\s*: (.*)$", first, re.MULTILINE),
        sorted(re.findall(r"\b(?:s?sse|avx|amx|fma|f16c)\w*", first)),
        sorted(name for name, is_present in features.items() if is_present),
    ]
