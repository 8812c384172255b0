"""The models of the `workers` scenarios. Each runs on one thread, and a request is a length."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferpool.bench._suite import scenarios
from inferpool.bench._suite.scenario import Scenario, Setup, Workload
from inferpool.bench._suite.scenarios.inputs import bert_inputs
from inferpool.bench._suite.scenarios.onnx_models import piper_inputs
from inferpool.bench._suite.scenarios.onnx_session import open_session

LENGTHS = (16, 32, 24, 64) * 10
# By runtime: the modules that are imported before loading is timed.
IMPORTS = {
    "onnxruntime": ("onnxruntime",),
    "torch": ("torch", "transformers.models.bert.modeling_bert"),
}


def _text(length: int) -> dict[str, Any]:
    return bert_inputs((1, length))


def _minilm(setup: Setup) -> Workload:
    return Workload(LENGTHS, 16, _text, open_session(setup.prepared["minilm"], "on", threads=1))


def _piper(setup: Setup) -> Workload:
    session = open_session(setup.prepared["piper"], "on", threads=1)
    return Workload(LENGTHS, 16, piper_inputs, session)


def _torch_minilm(setup: Setup) -> Workload:
    import torch
    import transformers

    torch.set_num_threads(1)
    folder = setup.prepared
    model = transformers.BertModel(transformers.BertConfig.from_pretrained(folder)).eval()
    state = transformers.modeling_utils.load_state_dict(str(Path(folder, "model.safetensors")))
    model.load_state_dict({name: state[name] for name in model.state_dict()})

    def serve(inputs: dict[str, Any]) -> Any:
        with torch.inference_mode():
            return model(**{name: torch.from_numpy(of) for name, of in inputs.items()})[0].numpy()

    return Workload(LENGTHS, 16, _text, serve)


def _served(name: str, model: str, load: Callable[[Setup], Workload], like: str) -> Scenario:
    """`like` names the scenario whose download it uses."""
    source = scenarios.SCENARIOS[like]
    needs = (*source.needs, "gunicorn")
    return replace(source, name=name, description=f"{model}; gunicorn", load=load, needs=needs)


SCENARIOS = (
    _served("workers", "ONNX Runtime, MiniLM", _minilm, "minilm"),
    _served("workers-piper", "ONNX Runtime, Piper", _piper, "piper"),
    _served(
        "workers-torch", "PyTorch, MiniLM through load_state_dict", _torch_minilm, "torch-minilm"
    ),
)
