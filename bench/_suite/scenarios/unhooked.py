"""Scenarios on runtimes that have no allocator hook, and reach the pool through malloc."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy

from inferpool.bench._suite.scenario import MALLOC, Scenario, Setup, Workload, download, text_shapes
from inferpool.bench._suite.scenarios.inputs import bert_inputs, floats, token_ids
from inferpool.bench._suite.scenarios.llama_file import VOCABULARY, write_llama

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_WIDTH, _HEADS = 384, 12


def _convert_minilm(scratch: Path) -> str:
    from ctranslate2.converters import TransformersConverter

    files = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")
    converter = TransformersConverter(str(Path(download(_MINILM, *files)).parent))
    return str(converter.convert(str(scratch / "ctranslate2"), force=True))


def _ctranslate2(setup: Setup) -> Workload:
    # It imports these for its converters if it finds them. A serving image has neither.
    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]
    import ctranslate2

    encoder = ctranslate2.Encoder(setup.prepared)
    return Workload(
        text_shapes(25),
        (1, 64),
        lambda shape: bert_inputs(shape)["input_ids"].tolist(),
        lambda ids: numpy.array(encoder.forward_batch(ids).last_hidden_state),
    )


def _jax(setup: Setup) -> Workload:
    import jax

    def attend(layers: Any, x: Any) -> Any:
        for into_heads, widen, narrow in layers:
            heads = (x @ into_heads).reshape(*x.shape[:2], 3, _HEADS, -1)
            attended = jax.nn.dot_product_attention(*jax.numpy.unstack(heads, axis=2))
            x = jax.nn.standardize(x + attended.reshape(x.shape))
            x = jax.nn.standardize(x + jax.nn.gelu(x @ widen) @ narrow)
        return x

    sizes = [(_WIDTH, 3 * _WIDTH), (_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
    layers = [[jax.device_put((floats(size) - 0.5) / 8) for size in sizes] for _ in range(4)]
    shapes = [(4, 128, _WIDTH), (16, 256, _WIDTH), (8, 384, _WIDTH)]
    # Ahead of time, so that no request is timed compiling.
    compiled = {shape: jax.jit(attend).lower(layers, floats(shape)).compile() for shape in shapes}
    return Workload(
        shapes * 3, shapes[0], floats, lambda x: numpy.asarray(compiled[x.shape](layers, x))
    )


def _llama(setup: Setup) -> Workload:
    import llama_cpp

    model = llama_cpp.Llama(setup.prepared, n_ctx=2048, verbose=False)

    def complete(prompt: list[int]) -> Any:
        model.reset()
        tokens = model.generate(prompt, temp=0)
        return numpy.array([next(tokens) for _ in range(8)])

    lengths = [32, 128, 16, 512, 64, 256]
    return Workload(lengths, 8, lambda n: token_ids((n,), VOCABULARY).tolist(), complete)


SCENARIOS = (
    Scenario(
        "ctranslate2-minilm",
        "CTranslate2, MiniLM; batch 1-16, length 8-384, one 16x384 outlier",
        MALLOC,
        _ctranslate2,
        _convert_minilm,
        ("ctranslate2", "torch", "transformers"),
    ),
    Scenario(
        "jax-attention",
        "JAX, four attention layers with seeded weights; 4x128, 16x256 and 8x384 in turn",
        MALLOC,
        _jax,
        needs=("jax",),
    ),
    Scenario(
        "llama-prompts",
        "llama.cpp, 135M seeded weights; prompts of 16-512 tokens, and 8 more for each",
        MALLOC,
        _llama,
        write_llama,
        ("llama_cpp", "gguf"),
    ),
)
