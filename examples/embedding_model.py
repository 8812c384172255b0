"""Sentence embeddings with MiniLM on ONNX Runtime. This part knows nothing of the pool."""

import os

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Encoding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 512

# Threads do not survive the fork of gunicorn's --preload, so each request keeps to its own.
os.environ["TOKENIZERS_PARALLELISM"] = "false"
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(MOST_TOKENS)
tokenizer.encode_special_tokens = True  # a "[SEP]" in a text is only text


def tokenize(texts: list[str]) -> list[Encoding]:
    """One row a text, all of the same length."""
    rows: list[Encoding] = tokenizer.encode_batch(texts)
    return rows


def embed(rows: list[Encoding]) -> list[list[float]]:
    ids = numpy.array([row.ids for row in rows])
    mask = numpy.array([row.attention_mask for row in rows])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
    (tokens,) = session.run(None, inputs)
    sums = (tokens * mask[..., None].astype("float32")).sum(axis=1)
    vectors: list[list[float]] = (sums / numpy.linalg.norm(sums, axis=1, keepdims=True)).tolist()
    return vectors
