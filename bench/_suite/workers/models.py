"""The models that the workers serve, each on one thread."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from inferpool.bench._suite.scenario import Scenario
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.scenarios.inputs import bert_inputs
from inferpool.bench._suite.scenarios.onnx_models import _piper_inputs
from inferpool.bench._suite.scenarios.onnx_session import open_session

Serve = Callable[[dict[str, Any]], Any]


class Model(NamedTuple):
    description: str
    source: Scenario  # which downloads it
    imports: tuple[str, ...]  # no part of the load time
    load: Callable[[Any], Serve]
    make_input: Callable[[int], dict[str, Any]]  # from a length


def _text(length: int) -> dict[str, Any]:
    return bert_inputs((1, length))


def _torch_minilm(folder: str) -> Serve:
    import torch
    import transformers

    torch.set_num_threads(1)
    model = transformers.BertModel(transformers.BertConfig.from_pretrained(folder)).eval()
    state = transformers.modeling_utils.load_state_dict(str(Path(folder, "model.safetensors")))
    model.load_state_dict({name: state[name] for name in model.state_dict()})

    def serve(inputs: dict[str, Any]) -> Any:
        with torch.inference_mode():
            return model(**{name: torch.from_numpy(of) for name, of in inputs.items()})[0].numpy()

    return serve


def _onnx(name: str) -> Callable[[Any], Serve]:
    return lambda paths: open_session(paths[name], "on", threads=1)


MODELS = {
    "workers": Model(
        "ONNX Runtime, MiniLM", SCENARIOS["minilm"], ("onnxruntime",), _onnx("minilm"), _text
    ),
    "workers-piper": Model(
        "ONNX Runtime, Piper", SCENARIOS["piper"], ("onnxruntime",), _onnx("piper"), _piper_inputs
    ),
    "workers-torch": Model(
        "PyTorch, MiniLM through load_state_dict",
        SCENARIOS["torch-minilm"],
        ("torch", "transformers.models.bert.modeling_bert"),
        _torch_minilm,
        _text,
    ),
}
