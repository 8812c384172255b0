"""The classes of transformers whose rows are independent, and the calls of them that may be split.

Nothing can be proved of Python, so this is a list, and each class in it has a test.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from inferpool.integrations.splitting._batch import (
    Batch,
    NotSplitError,
    by_first_axis,
    is_array,
)

_HEADS = "Model ForSequenceClassification ForTokenClassification ForQuestionAnswering"
_TEXT_FAMILIES = {
    "bert": "Bert",
    "deberta": "Deberta",
    "deberta_v2": "DebertaV2",
    "distilbert": "DistilBert",
    "modernbert": "ModernBert",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "xlm_roberta": "XLMRoberta",
}
CLASSES = {
    f"transformers.models.{family}.modeling_{family}": names
    for family, names in {
        **{key: [name + head for head in _HEADS.split()] for key, name in _TEXT_FAMILIES.items()},
        "clip": [
            "CLIPTextModel",
            "CLIPTextModelWithProjection",
            "CLIPVisionModel",
            "CLIPVisionModelWithProjection",
        ],
        "resnet": ["ResNetModel", "ResNetForImageClassification"],
        "vit": ["ViTModel", "ViTForImageClassification"],
        "whisper": ["WhisperEncoder"],
    }.items()
}
_INPUTS_WITH_ROWS = (
    "attention_mask",
    "input_features",
    "input_ids",
    "inputs_embeds",
    "pixel_values",
    "token_type_ids",
)
_LAYERS = {
    getattr(torch.nn, name)
    for name in [
        "AdaptiveAvgPool2d",
        "BatchNorm2d",
        "Conv1d",
        "Conv2d",
        "Dropout",
        "Embedding",
        "Flatten",
        "GELU",
        "Identity",
        "LayerNorm",
        "Linear",
        "MaxPool2d",
        "ModuleList",
        "ReLU",
        "Sequential",
        "SiLU",
        "Tanh",
    ]
}


def is_listed(kind: type) -> bool:
    return kind.__name__ in CLASSES.get(kind.__module__, ())


def batch_of(model: Any, inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Batch:
    """`inputs` are the arguments of the model's `forward`."""
    if obstacle := next(_obstacles(model, *inputs), None):
        raise NotSplitError(obstacle)
    return by_first_axis(inputs)


def _obstacles(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[str]:
    if getattr(model.config, "is_decoder", False):
        yield "it is a decoder, which keeps a cache"
    if getattr(model.config, "_attn_implementation", None) not in (None, "eager", "sdpa"):
        yield f"its attention is {model.config._attn_implementation}"

    names = [*inspect.signature(type(model).forward).parameters][1:]
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        is_batch = name in _INPUTS_WITH_ROWS and is_array(value) and value.ndim >= 2
        if not (is_batch or value is None or isinstance(value, bool | int | str)):
            yield f"it is given {name}"

    shared = torch.nn.modules.module
    if shared._global_forward_hooks or shared._global_forward_pre_hooks:
        yield "there is a global forward hook"
    for path, layer in model.named_modules():
        if problem := _problem_with(layer, type(model).__module__, is_root=layer is model):
            yield f"{f'its layer {path}' if path else 'it'} {problem}"


def _problem_with(layer: Any, family: str, is_root: bool) -> str | None:
    kind = type(layer)
    if kind not in _LAYERS and kind.__module__ not in (family, "transformers.activations"):
        return f"is a {kind.__module__}.{kind.__name__}"
    if layer.training:
        return "is in training mode"
    if not getattr(layer, "track_running_stats", True) or getattr(layer, "running_mean", 0) is None:
        return "takes its statistics from the whole batch"
    if "forward" in vars(layer) or not _is_from(kind.forward, "transformers.", "torch.nn."):
        return "has had its forward replaced"
    # The root's hooks run around the whole call. transformers collects hidden states with its own.
    hooks = (*layer._forward_hooks.values(), *layer._forward_pre_hooks.values())
    if not (is_root or all(_is_from(hook, "transformers.") for hook in hooks)):
        return "has a forward hook"
    if any(type(each) is not torch.nn.Parameter for each in layer.parameters(recurse=False)):
        return "has weights of a special type"
    return None


def _is_from(function: object, *packages: str) -> bool:
    return str(getattr(function, "__module__", "")).startswith(packages)
