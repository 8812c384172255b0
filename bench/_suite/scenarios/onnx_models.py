"""Scenarios on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

from inferpool.bench._suite.scenario import Scenario, Setup, Workload, download, text_shapes
from inferpool.bench._suite.scenarios import transformer_graph
from inferpool.bench._suite.scenarios.inputs import bert_inputs, token_ids
from inferpool.bench._suite.scenarios.onnx_session import open_session

_SMALL_TEXT = (1, 8)
_PIPER_PHONEMES = 100
_SOURCES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def piper_inputs(length: int) -> dict[str, Any]:
    return {
        "input": token_ids((1, length), _PIPER_PHONEMES),
        "input_lengths": numpy.array([length], numpy.int64),
        # Both noise scales are zero, or no two runs would sound the same.
        "scales": numpy.array([0, 1, 0], numpy.float32),
    }


def _named_inputs(request: tuple[str, Any]) -> tuple[str, dict[str, Any]]:
    model, size = request
    return model, piper_inputs(size) if model == "piper" else bert_inputs(size)


def _transformer(setup: Setup) -> Workload:
    def make_input(shape: tuple[int, int]) -> dict[str, Any]:
        return {"input_ids": token_ids(shape, transformer_graph.VOCABULARY)}

    session = open_session(setup.prepared, setup.arena)
    return Workload(text_shapes(25), _SMALL_TEXT, make_input, session)


def _minilm(setup: Setup) -> Workload:
    session = open_session(setup.prepared["minilm"], setup.arena)
    return Workload(text_shapes(25), _SMALL_TEXT, bert_inputs, session)


def _minilm_fixed(setup: Setup) -> Workload:
    session = open_session(setup.prepared["minilm"], setup.arena)
    return Workload([(1, 32)] * 400, (1, 32), bert_inputs, session)


def _ingest(setup: Setup) -> Workload:
    session = open_session(setup.prepared["minilm"], setup.arena)
    return Workload([(32, 384), (64, 200), (32, 384), (128, 64)], _SMALL_TEXT, bert_inputs, session)


def _minilm_clients(setup: Setup) -> Workload:
    session = open_session(setup.prepared["minilm"], setup.arena, threads=1)
    return Workload(text_shapes(33), _SMALL_TEXT, bert_inputs, session, threads=4, concurrent=True)


def _piper(setup: Setup) -> Workload:
    session = open_session(setup.prepared["piper"], setup.arena)
    return Workload([60, 120, 30, 400, 90, 45, 200, 75, 150, 30], 10, piper_inputs, session)


def _three_sessions(setup: Setup) -> Workload:
    models = {"first": "minilm", "second": "minilm", "piper": "piper"}
    sessions = {
        name: open_session(setup.prepared[model], setup.arena) for name, model in models.items()
    }
    turns = [((4, 64), (8, 32), 60), ((16, 384), (16, 384), 300), ((2, 128), (1, 256), 120)]
    requests = [request for sizes in turns for request in zip(sessions, sizes, strict=True)]
    return Workload(
        requests, ("first", _SMALL_TEXT), _named_inputs, lambda made: sessions[made[0]](made[1])
    )


def _reload(setup: Setup) -> Workload:
    import onnxruntime  # noqa: F401 (importing it is part of loading, not of a request)

    def load_run_and_drop(made: tuple[str, dict[str, Any]]) -> Any:
        model, inputs = made
        return open_session(setup.prepared[model], setup.arena)(inputs)

    requests = [("minilm", (8, 128)), ("piper", 100), ("minilm", (2, 64))] * 2
    return Workload(requests, ("minilm", _SMALL_TEXT), _named_inputs, load_run_and_drop)


def _on_hub(name: str, about: str, load: Callable[[Setup], Workload], *models: str) -> Scenario:
    def prepare(scratch: Path) -> dict[str, str]:
        return {model: download(*_SOURCES[model]) for model in models}

    return Scenario(name, about, "onnxruntime", load, prepare, ("onnxruntime", "huggingface_hub"))


SCENARIOS = (
    Scenario(
        "transformer",
        "ONNX Runtime, a generated encoder; batch 1-16, length 8-384, one 16x384 outlier",
        "onnxruntime",
        _transformer,
        transformer_graph.build,
        needs=("onnx", "onnxruntime"),
    ),
    _on_hub(
        "minilm",
        "ONNX Runtime, MiniLM; batch 1-16, length 8-384, one 16x384 outlier",
        _minilm,
        "minilm",
    ),
    _on_hub("minilm-fixed", "ONNX Runtime, MiniLM; always 1x32", _minilm_fixed, "minilm"),
    _on_hub(
        "minilm-clients",
        "ONNX Runtime, MiniLM; four clients at once on one single-threaded session",
        _minilm_clients,
        "minilm",
    ),
    _on_hub("ingest", "ONNX Runtime, MiniLM; 32x384, 64x200, 32x384 and 128x64", _ingest, "minilm"),
    _on_hub(
        "three-sessions",
        "ONNX Runtime, MiniLM twice and Piper, used in turn",
        _three_sessions,
        "minilm",
        "piper",
    ),
    _on_hub("piper", "ONNX Runtime, Piper speech; 30-400 phonemes", _piper, "piper"),
    _on_hub(
        "reload",
        "ONNX Runtime; each request loads MiniLM or Piper, runs it and drops it",
        _reload,
        "minilm",
        "piper",
    ),
)
