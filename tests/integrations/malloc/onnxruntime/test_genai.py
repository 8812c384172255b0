"""onnxruntime-genai, which finds the runtime through dlsym, beside the Python hook."""

import json
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.onnx_hosts import results_of
from support.onnx_models import random_floats

pytestmark = pytest.mark.large

WORDS, WIDTH, CONTEXT = 512, 64, 2048
LAYER = {
    "past_key_names": "past.%d.key",
    "past_value_names": "past.%d.value",
    "present_key_names": "present.%d.key",
    "present_value_names": "present.%d.value",
}
PROGRAM = """
import json, sys
import inferpool, onnxruntime, onnxruntime_genai as genai

def live():
    return inferpool.stats().by_runtime.get("onnxruntime", 0)

def generate(prompt):
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=len(prompt) + 16, min_length=len(prompt) + 16)
    generator = genai.Generator(model, settings)
    try:
        generator.append_tokens(prompt)
    except RuntimeError as error:
        return {"refused": inferpool.is_limit_error(error), "busy": inferpool.is_busy_error(error)}
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)[len(prompt):].tolist()

model = genai.Model(sys.argv[1])
in_genai = live()
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx")
print(json.dumps({"genai": in_genai, "python": live() - in_genai}))
for length in (2000, 50):
    print(json.dumps(generate([n % 500 + 2 for n in range(length)])))
"""


def decoder():
    """One layer of attention with a KV cache."""
    node, declare = helper.make_node, helper.make_tensor_value_info
    nodes = [
        node("Gather", ["words", "input_ids"], ["embedded"]),
        node("Unsqueeze", ["embedded", "head_axis"], ["query"]),
        node("MatMul", ["query", "to_key"], ["key"]),
        node("Concat", ["past.0.key", "key"], ["present.0.key"], axis=2),
        node("Concat", ["past.0.value", "query"], ["present.0.value"], axis=2),
        node("Transpose", ["present.0.key"], ["keys"], perm=[0, 1, 3, 2]),
        node("MatMul", ["query", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["weights"]),
        node("MatMul", ["weights", "present.0.value"], ["mixed"]),
        node("Squeeze", ["mixed", "head_axis"], ["hidden"]),
        node("MatMul", ["hidden", "to_words"], ["logits"]),
    ]
    weights = {
        "words": random_floats(WORDS, WIDTH, seed=1),
        "to_key": random_floats(WIDTH, WIDTH, seed=2),
        "to_words": random_floats(WIDTH, WORDS, seed=3),
        "head_axis": np.array([1]),
    }

    def cache(tense):
        shape = ["batch", 1, tense, WIDTH]
        return [declare(f"{tense}.0.{part}", TensorProto.FLOAT, shape) for part in ("key", "value")]

    inputs = [declare("input_ids", TensorProto.INT64, ["batch", "length"]), *cache("past")]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", "length", WORDS]), *cache("present")]
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genai")
    (folder / "model.onnx").write_bytes(decoder().SerializeToString())
    layers = {
        "filename": "model.onnx",
        "session_options": {"log_severity_level": 4, "intra_op_num_threads": 1},
        "head_size": WIDTH,
        "hidden_size": WIDTH,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "inputs": {key: name for key, name in LAYER.items() if key.startswith("past")},
        "outputs": {key: name for key, name in LAYER.items() if key.startswith("present")},
    }
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "vocab_size": WORDS}
    config = {"model": {"type": "llama", "context_length": CONTEXT, "decoder": layers, **tokens}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return [sys.executable, "-c", PROGRAM, folder]


@pytest.fixture(scope="module")
def expected(command):
    weights, *texts = results_of(command, pooled=False)
    assert weights == {"genai": 0, "python": 0}
    assert [len(text) for text in texts] == [16, 16]
    return texts


def test_both_hooks_share_the_pool(command, expected):
    weights, *texts = results_of(command, env={"INFERPOOL_ENABLE": "1"})
    assert min(weights.values()) >= WORDS * WIDTH * 4
    assert texts == expected


def test_a_prompt_that_is_too_long_is_refused(command, expected):
    _, refused, short = results_of(command, env={"INFERPOOL_LIMIT": "16MiB"})
    assert (refused, short) == ({"refused": True, "busy": False}, expected[1])
