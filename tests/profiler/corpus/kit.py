"""What the corpus's programs share."""

import numpy as np

MIB = 1 << 20


def minilm():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return onnxruntime.InferenceSession(path, options)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    zeros = np.zeros_like(ids)
    return {"input_ids": ids, "attention_mask": zeros + 1, "token_type_ids": zeros}


def frame(seed, side=512):
    """A picture of 1 MiB."""
    return np.full((side, side), seed % 251, np.float32)


def features(picture):
    return np.abs(picture - picture.mean()) / 255
