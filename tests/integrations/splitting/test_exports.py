"""The proof covers the models that people serve, as real exporters and optimizers write them."""

import tracemalloc

import numpy as np
import onnx
import pytest

from inferpool.integrations.splitting._proof.graph import read_model
from inferpool.integrations.splitting._proof.walk import prove
from support.proofs import assert_holds, proof_of, session_of

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore")]

CROSS_ENCODER = "BertForSequenceClassification"


def export(module, inputs, path, dynamo=False):
    """The model's bytes, and a batch of another size than it was exported with."""
    import torch

    axes = {
        name: {0: "batch", 1: "length"} if value.ndim == 2 else {0: "batch"}
        for name, value in inputs.items()
    }
    how = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    sample = tuple(value[:3] for value in inputs.values())
    torch.onnx.export(
        module.eval(),
        sample,
        path,
        input_names=[*inputs],
        dynamo=dynamo,
        external_data=False,
        **how,
    )
    return path.read_bytes(), {name: value.numpy() for name, value in inputs.items()}


def export_transformer(name, path, dynamo=False):
    import torch

    from support.tiny_transformers import inputs_for, tiny

    class Positional(torch.nn.Module):
        def forward(self, *values):
            return self.model(**dict(zip(inputs, values, strict=True))).to_tuple()

    module = Positional()
    module.model = tiny(name)
    inputs = inputs_for(module.model, 4)
    return export(module, inputs, path, dynamo)


def check(model, feed, *operators, tolerance=1e-4):
    assert set(operators) <= {node.op_type for node in onnx.load_from_string(model).graph.node}
    assert_holds(proof_of(model, feed), session_of(model), feed, tolerance=tolerance)


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [
        (CROSS_ENCODER, False),
        (CROSS_ENCODER, True),
        ("XLMRobertaForSequenceClassification", False),
        ("MPNetModel", False),
        ("DistilBertModel", False),
        ("DebertaV2Model", False),
        ("ModernBertModel", False),
        ("CLIPTextModelWithProjection", False),
        ("CLIPTextModelWithProjection", True),
        ("ViTForImageClassification", False),
        ("Dinov2Model", False),
        ("ResNetForImageClassification", False),
    ],
)
def test_transformers_models(name, dynamo, tmp_path):
    check(*export_transformer(name, tmp_path / "model.onnx", dynamo))


def test_a_recognizer_of_text_with_time_as_its_first_axis(tmp_path):
    import torch
    from torch import nn

    class Recognizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.image = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d((32, 2)))
            self.memory = nn.LSTM(8, 8, 2, bidirectional=True)
            self.attention, self.letters = nn.MultiheadAttention(16, 4), nn.Linear(16, 5)

        def forward(self, x):
            x = self.memory(self.image(x).squeeze(2).permute(2, 0, 1))[0]
            x = self.attention(x, x, x)[0]
            return self.letters(x.flatten(0, 1)).view(*x.shape[:2], -1).log_softmax(2)

    check(*export(Recognizer(), {"x": torch.randn(4, 3, 32, 32)}, tmp_path / "model.onnx"), "LSTM")


@pytest.mark.parametrize("name", [CROSS_ENCODER, "ResNetForImageClassification"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_statically_quantized_models(name, form, tmp_path):
    from onnxruntime import quantization

    _, feed = export_transformer(name, path := tmp_path / "model.onnx")

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    samples = iter([feed])
    quantization.quantize_static(path, path, Samples(), quantization.QuantFormat[form])
    check(path.read_bytes(), feed, "QuantizeLinear", tolerance=0.05)


def minilm(file="model.onnx"):
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 20000, (4, 9))
    mask = (np.arange(9) < np.array([[9], [3], [5], [7]])).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), feed


def test_fused_operators():
    from onnxruntime.transformers.optimizer import optimize_model

    path, feed = minilm()
    fused = optimize_model(path, num_heads=12, hidden_size=384, opt_level=0).model
    check(fused.SerializeToString(), feed, "Attention", "SkipLayerNormalization", "BiasGelu")


def test_a_dynamically_quantized_model_is_blocked():
    path, feed = minilm("model_quantized.onnx")
    with open(path, "rb") as file:  # noqa: PTH123
        assert "takes one scale from the whole batch" in proof_of(file.read(), feed)


def test_a_proof_takes_little_memory():
    path, feed = minilm()
    tracemalloc.start()
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            model = read_model(file)
        proof = prove(model, dict.fromkeys(feed, (256, 512)), model.graph.outputs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert proof.batch == 256
    assert peak < 3 << 20
