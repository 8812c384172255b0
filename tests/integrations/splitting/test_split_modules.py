"""Calls of PyTorch modules are served in pieces: transformers' listed classes, and marked ones."""

import copy
import inspect
from importlib import import_module

import pytest

import inferpool
from support.admission import is_too_large
from support.hooked import error_of, in_new_process_with_torch

pytestmark = pytest.mark.large


def was_split(call, *arguments, **named):
    """Compares the call in pieces of two rows with the whole call."""
    import torch

    inferpool.configure(split="off")
    torch.manual_seed(0)
    whole, before = call(*arguments, **named), inferpool.stats().splits
    inferpool.configure(split="1KiB")
    torch.manual_seed(0)
    found = call(*arguments, **named)
    assert type(found) is type(whole)
    torch.testing.assert_close(found, whole, rtol=1e-4, atol=1e-4)
    return inferpool.stats().splits > before


def start():
    import torch

    inferpool.install("torch")
    torch.set_grad_enabled(False)
    return torch


@in_new_process_with_torch
def test_each_listed_class_gives_the_whole_calls_result():
    from inferpool.integrations.splitting._transformers import CLASSES
    from support.tiny_transformers import inputs_for, tiny

    torch = start()
    for kind in (getattr(import_module(module), n) for module in CLASSES for n in CLASSES[module]):
        signature, model = inspect.signature(kind.forward), tiny(kind)
        inputs = inputs_for(model, 7)
        assert was_split(model, **inputs), kind
        assert was_split(model, inputs[model.main_input_name], return_dict=False), kind
        model.set_attn_implementation("eager")
        with torch.inference_mode():
            assert was_split(model, **inputs, output_hidden_states=True, output_attentions=True), (
                kind
            )
        assert inspect.signature(kind.forward) == signature


@in_new_process_with_torch
def test_a_model_that_may_mix_rows_runs_whole():
    from support.tiny_transformers import inputs_for, tiny

    torch = start()

    def centered(x):
        return x - x.mean(0)

    class Centered(torch.nn.Linear):
        def forward(self, x):
            return centered(x)

    def dense(model):
        return model.encoder.layer[0].attention.output.dense

    quantize = torch.ao.quantization.quantize_dynamic
    changes = {
        "training mode": lambda model: model.train(),
        "forward hook": lambda model: dense(model).register_forward_hook(lambda *a: centered(a[2])),
        "forward replaced": lambda model: setattr(dense(model), "forward", centered),
        "Centered": lambda model: setattr(dense(model), "__class__", Centered),
        "quantized.dynamic": lambda model: quantize(model, inplace=True),
        "decoder": lambda model: setattr(model.config, "is_decoder", True),
        "gradients are on": lambda model: torch.set_grad_enabled(True),
    }
    for why, change in changes.items():
        model = tiny("BertModel")
        change(model)
        assert not was_split(lambda m=model: m(**inputs_for(m, 7))[0]), why
        inputs = inputs_for(model, 512, length=256)
        inferpool.configure(split="auto", limit="16MiB")
        error = error_of(model, **inputs)
        assert is_too_large(error)
        assert why in str(error)
        inferpool.configure(limit=None)

    torch.set_grad_enabled(False)
    model = tiny("BertForSequenceClassification")
    assert not was_split(model, **inputs_for(model, 7), labels=torch.arange(7) % 2)

    class Subclass(type(model.bert)):
        pass

    assert not was_split(tiny(Subclass), **inputs_for(model, 7))


@in_new_process_with_torch
def test_what_holds_a_listed_class_gains_unchanged(tmp_path):
    import transformers
    from sentence_transformers import CrossEncoder, SentenceTransformer

    from support.tiny_transformers import inputs_for, tiny

    torch = start()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(words)})
    model = tiny("BertForSequenceClassification")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    texts = ["a b c " * count for count in range(1, 9)]

    assert was_split(SentenceTransformer(str(tmp_path), device="cpu").encode, texts)
    assert was_split(CrossEncoder(str(tmp_path), device="cpu").predict, [(t, t) for t in texts])
    classify = transformers.pipeline("text-classification", str(tmp_path), device="cpu")
    assert was_split(lambda: [each["score"] for each in classify(texts, batch_size=8)])

    # A head that is not listed gets the whole of its encoder's result, as does a hook on that.
    head, seen = tiny("BertForMaskedLM"), []
    head.bert.register_forward_hook(lambda *call: seen.append(len(call[2][0])))
    assert was_split(head, **inputs_for(head, 7), labels=torch.ones(7, 11, dtype=torch.long))
    assert seen == [7, 7]


@in_new_process_with_torch
def test_tracing_and_compiling_see_the_whole_call():
    from support.tiny_transformers import inputs_for, tiny

    torch, model = start(), tiny("ResNetModel")
    model.config.return_dict = False
    (images,) = inputs_for(model, 7).values()
    assert was_split(model, images)
    assert not was_split(torch.compile(model, backend="eager", fullgraph=True), images)
    traced = torch.jit.trace(model, images, check_trace=False)
    assert not was_split(traced, images[:5])
    assert inferpool.stats().splits == 1


@in_new_process_with_torch
def test_a_marked_module_is_split():
    torch = start()
    inner = torch.nn.Sequential(torch.nn.Linear(8, 1 << 17), torch.nn.AdaptiveMaxPool1d(4))
    outer, x = torch.nn.Sequential(inner, torch.nn.Softmax(0)), torch.randn(128, 8)
    assert not was_split(outer, x[:8])
    assert inferpool.splittable(inner) is inner
    assert was_split(outer, x[:8])
    assert was_split(copy.deepcopy(inner), x[:8])

    whole = outer(x)
    inferpool.configure(split="auto", limit="32MiB")
    torch.testing.assert_close(outer(x), whole)

    @inferpool.splittable
    class Marked(torch.nn.Linear):
        pass

    class Unmarked(Marked):
        pass

    assert was_split(Marked(8, 1024), x[:8])
    assert not was_split(Unmarked(8, 1024), x[:8])
    assert was_split(inferpool.splittable(lambda rows: inner(rows).relu()), x[:8])
