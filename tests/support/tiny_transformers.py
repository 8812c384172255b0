"""Models of one or two narrow layers with random weights, and inputs for them."""

import torch
import transformers

_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
# Wide enough for the pool to measure two rows: it counts small blocks only in bulk.
_WIDE = 2048
_SIZES |= {"intermediate_size": _WIDE}
_TEXT = _SIZES | {"vocab_size": 99}
_IMAGE = _SIZES | {"image_size": 32, "patch_size": 8}
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SETTINGS = {
    "BertConfig": _TEXT,
    "RobertaConfig": _TEXT,
    "XLMRobertaConfig": _TEXT,
    "MPNetConfig": _TEXT,
    "DistilBertConfig": {
        "vocab_size": 99,
        "dim": 32,
        "n_layers": 1,
        "n_heads": 4,
        "hidden_dim": _WIDE,
    },
    "DebertaConfig": _TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "DebertaV2Config": _TEXT
    | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    "ModernBertConfig": _TEXT
    | _SPECIAL_TOKENS
    | {"num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "CLIPTextConfig": _TEXT | _SPECIAL_TOKENS,
    "CLIPVisionConfig": _IMAGE,
    "ViTConfig": _IMAGE,
    "Dinov2Config": _IMAGE,
    "ResNetConfig": {"embedding_size": 128, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "WhisperConfig": _SPECIAL_TOKENS
    | {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 4, "encoder_ffn_dim": _WIDE}
    | {"num_mel_bins": 8, "max_source_positions": 16},
}


def tiny(kind):
    """`kind` is a class of transformers, or its name."""
    kind = getattr(transformers, kind) if isinstance(kind, str) else kind
    torch.manual_seed(0)
    settings = _SETTINGS[kind.config_class.__name__]
    model = kind(kind.config_class(**settings)).eval()
    for parameter in model.parameters():  # far enough from zero that every layer shows in a result
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def inputs_for(model, rows, length=11):
    """Texts have padding of different lengths."""
    if model.main_input_name == "input_ids":
        mask = torch.arange(length) < torch.randint(2, length + 1, (rows, 1))
        return {"input_ids": torch.randint(3, 99, (rows, length)), "attention_mask": mask.long()}
    shape = (8, 32) if model.main_input_name == "input_features" else (3, 32, 32)
    return {model.main_input_name: torch.randn(rows, *shape)}
