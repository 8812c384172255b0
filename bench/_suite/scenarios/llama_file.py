"""A GGUF file with the shape of SmolLM2-135M, seeded weights and no tokenizer."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy

VOCABULARY = 49152
_LAYERS, _WIDTH, _HIDDEN, _HEADS, _KEY_HEADS = 30, 576, 1536, 9, 3
_KEY_WIDTH = _WIDTH // _HEADS * _KEY_HEADS
_LAYER = {
    "attn_norm": (_WIDTH,),
    "attn_q": (_WIDTH, _WIDTH),
    "attn_k": (_KEY_WIDTH, _WIDTH),
    "attn_v": (_KEY_WIDTH, _WIDTH),
    "attn_output": (_WIDTH, _WIDTH),
    "ffn_norm": (_WIDTH,),
    "ffn_gate": (_HIDDEN, _WIDTH),
    "ffn_up": (_HIDDEN, _WIDTH),
    "ffn_down": (_WIDTH, _HIDDEN),
}


def _shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from (("token_embd", (VOCABULARY, _WIDTH)), ("output_norm", (_WIDTH,)))
    for layer in range(_LAYERS):
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in _LAYER.items())


def write_llama(folder: Path) -> str:
    import gguf

    path = folder / "llama.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_block_count(_LAYERS)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_HIDDEN)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    generator = numpy.random.default_rng(0)
    kind = gguf.GGMLQuantizationType.Q8_0
    for name, shape in _shapes():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", numpy.ones(shape, numpy.float32))
        else:
            weights = (generator.random(shape, numpy.float32) - 0.5) / 8
            writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)
