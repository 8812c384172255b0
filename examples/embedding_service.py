"""An embedding service for gunicorn that answers 503 instead of being killed.

pip install gunicorn huggingface-hub onnxruntime prometheus-client "tokenizers<1"
export ORT_DISABLE_TELEMETRY=1 PROMETHEUS_MULTIPROC_DIR=$(mktemp -d)
inferpool run --limit 256MiB -- gunicorn --workers 4 --preload embedding_service:app
curl -d '["a sentence"]' 127.0.0.1:8000/embed
curl 127.0.0.1:8000/metrics
"""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from prometheus_client import CollectorRegistry, make_wsgi_app
from tokenizers import Tokenizer

import inferpool
from inferpool.integrations.prometheus import Collector

MODEL = "Xenova/all-MiniLM-L6-v2"

# Threads do not survive the fork of --preload, so each request keeps to its own.
os.environ["TOKENIZERS_PARALLELISM"] = "false"
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(512)

registry = CollectorRegistry()
registry.register(Collector())
metrics = make_wsgi_app(registry)


def embed(texts: list[str]) -> list[list[float]]:
    encoded = tokenizer.encode_batch(texts)
    ids = numpy.array([text.ids for text in encoded])
    mask = numpy.array([text.attention_mask for text in encoded])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
    (tokens,) = session.run(None, inputs)
    sums = (tokens * mask[..., None].astype("float32")).sum(axis=1)
    vectors: list[list[float]] = (sums / numpy.linalg.norm(sums, axis=1, keepdims=True)).tolist()
    return vectors


def answer(body: bytes) -> tuple[str, object]:
    try:
        texts = json.loads(body)
    except ValueError as error:
        return "400 Bad Request", {"error": str(error)}
    if not (texts and isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        return "400 Bad Request", {"error": "send a JSON list of strings"}
    try:
        return "200 OK", embed(texts)
    except Exception as error:
        if not inferpool.is_limit_error(error):
            raise
        return "503 Service Unavailable", {"error": str(error)}


def app(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    if environ["PATH_INFO"] == "/metrics":
        page: Iterable[bytes] = metrics(environ, start_response)
        return page
    status, result = answer(environ["wsgi.input"].read())
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(result).encode()]
