"""Scenarios on PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from inferpool.bench._suite.scenario import Scenario, Setup, Workload, download, text_shapes
from inferpool.bench._suite.scenarios.inputs import bert_inputs, floats

_RESNET = "microsoft/resnet-50"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SMALL_IMAGE = (1, 3, 64, 64)


def _open_model(folder: str, architecture: str) -> Callable[[dict[str, Any]], Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = getattr(transformers, architecture).from_pretrained(folder).eval()
    # The weights may be mapped from their file. Reading them makes them count as "loaded".
    for weights in model.state_dict().values():
        weights.sum()

    def serve(inputs: dict[str, Any]) -> Any:
        with torch.inference_mode():
            tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
            return model(**tensors)[0].numpy()

    return serve


def _resnet_workload(setup: Setup, shapes: list[tuple[int, ...]], threads: int) -> Workload:
    serve = _open_model(setup.prepared, "ResNetForImageClassification")
    return Workload(shapes, _SMALL_IMAGE, lambda s: {"pixel_values": floats(s)}, serve, threads)


def _resnet(setup: Setup) -> Workload:
    return _resnet_workload(setup, [(batch, 3, 224, 224) for batch in (8, 4, 16, 8, 1, 16, 8)], 1)


def _resnet_threads(setup: Setup) -> Workload:
    return _resnet_workload(setup, [(24, 3, 128, 128)] * 8, threads=8)


def _minilm(setup: Setup) -> Workload:
    return Workload(text_shapes(25), (1, 8), bert_inputs, _open_model(setup.prepared, "BertModel"))


def _zentorch(setup: Setup) -> Workload:
    import torch
    import zentorch  # noqa: F401 (it registers the backend)

    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)  # its one fused op would bypass the plug-in
    layers = (torch.nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True) for _ in range(3))
    model = torch.compile(torch.nn.Sequential(*layers).eval(), backend="zentorch", dynamic=True)

    def serve(tokens: Any) -> Any:
        with torch.no_grad():
            return model(torch.from_numpy(tokens)).numpy()

    # No request may be timed compiling, and a batch of one would get a graph of its own.
    warm_up = (3, 10, 384)
    serve(floats(warm_up))
    torch.compiler.set_stance("fail_on_recompile")
    shapes = [(max(batch, 2), length, 384) for batch, length in text_shapes(25)]
    return Workload(shapes, warm_up, floats, serve)


def _on_hub(name: str, about: str, load: Callable[[Setup], Workload], model: str) -> Scenario:
    def prepare(scratch: Path) -> str:
        return str(Path(download(model, "config.json", "model.safetensors")).parent)

    return Scenario(name, about, "torch", load, prepare, ("torch", "transformers"))


SCENARIOS = (
    _on_hub("torch-resnet", "PyTorch, ResNet-50; batch 1-16 at 224x224", _resnet, _RESNET),
    _on_hub(
        "torch-minilm",
        "PyTorch, MiniLM; batch 1-16, length 8-384, one 16x384 outlier",
        _minilm,
        _MINILM,
    ),
    _on_hub(
        "torch-threads",
        "PyTorch, ResNet-50; eight threads in turn, each with a batch of 24 at 128x128",
        _resnet_threads,
        _RESNET,
    ),
    Scenario(
        "zentorch",
        "PyTorch compiled by AMD's zentorch, a three-layer encoder; batch 2-16, length 8-384",
        "torch",
        _zentorch,
        needs=("torch", "zentorch"),
    ),
)
