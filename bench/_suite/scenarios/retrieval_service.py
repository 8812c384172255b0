"""A retrieval service that embeds, reranks and transcribes, and its seeded traffic."""

from __future__ import annotations

import base64
import os
import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from inferpool.bench._suite.scenario import Scenario, Setup, Workload, download

_BERT_FILES = ("model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json")
_MODELS = {
    "embedder": (
        "sentence-transformers/all-MiniLM-L6-v2",
        *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json", *_BERT_FILES),
    ),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", *_BERT_FILES),
    "whisper": (
        "openai/whisper-tiny",
        *("preprocessor_config.json", "generation_config.json", *_BERT_FILES),
    ),
}
_SAMPLE_RATE = 16_000
_WORDS = (
    "the a of in and for with from under between river market engine winter garden letter price"
    " bridge doctor signal harvest station history village energy contract island museum rises"
    " carries explains follows measures opens early narrow public heavy quiet northern"
)


class Request(NamedTuple):
    route: str
    body: dict[str, Any]


def _text(generator: random.Random, fewest_words: int, most_words: int) -> str:
    count = generator.randint(fewest_words, most_words)
    return " ".join(generator.choices(_WORDS.split(), k=count))


def _query(generator: random.Random) -> Request:
    return Request("query", {"texts": [_text(generator, 4, 20)]})


def _ingest(generator: random.Random) -> Request:
    return Request("ingest", {"texts": [_text(generator, 150, 300) for _ in range(64)]})


def _rerank(generator: random.Random) -> Request:
    texts = [_text(generator, 20, 80) for _ in range(95)]
    texts += [_text(generator, 300, 450) for _ in range(5)]
    generator.shuffle(texts)
    return Request("rerank", {"query": _text(generator, 4, 20), "texts": texts})


def _recording(generator: random.Random) -> Request:
    """Eight seconds of tones, as 16-bit samples."""
    pitches = numpy.repeat([generator.uniform(100, 400) for _ in range(32)], _SAMPLE_RATE // 4)
    samples = 8000 * numpy.sin(2 * numpy.pi * pitches.cumsum() / _SAMPLE_RATE)
    return Request("transcribe", {"audio": base64.b64encode(samples.astype("<i2").data).decode()})


def traffic() -> list[Request]:
    generator = random.Random(0)
    makers = [_query] * 100 + [_ingest, _rerank, _recording] * 2
    generator.shuffle(makers)
    return [make(generator) for make in makers]


def _load(setup: Setup) -> Workload:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import torch
    import transformers
    from sentence_transformers import CrossEncoder, SentenceTransformer

    torch.set_num_threads(1)
    # PyTorch rebuilds its thread pool on the first use after a fork, and fails if two threads race.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    transformers.logging.disable_progress_bar()
    folders = setup.prepared
    embedder = SentenceTransformer(folders["embedder"], device="cpu")
    reranker = CrossEncoder(folders["reranker"], device="cpu")
    processor = transformers.WhisperProcessor.from_pretrained(folders["whisper"])
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(folders["whisper"])

    def serve(request: Request) -> Any:
        route, body = request
        if route == "rerank":
            return reranker.predict([(body["query"], text) for text in body["texts"]]).tolist()
        if route == "transcribe":
            audio = numpy.frombuffer(base64.b64decode(body["audio"]), "<i2") / 2**15
            features = processor(audio, sampling_rate=_SAMPLE_RATE, return_tensors="pt")
            tokens = whisper.generate(features.input_features, language="en", max_new_tokens=24)
            return processor.batch_decode(tokens, skip_special_tokens=True)
        return embedder.encode(body["texts"]).tolist()

    return Workload((), _query(random.Random(0)), lambda request: request, serve)


def _download(scratch: Path) -> dict[str, str]:
    return {name: str(Path(download(*files)).parent) for name, files in _MODELS.items()}


SCENARIO = Scenario(
    "retrieval",
    "PyTorch, embedder, reranker and Whisper; gunicorn --preload, three workers, eight clients",
    "torch",
    _load,
    _download,
    needs=("torch", "sentence_transformers", "fastapi", "gunicorn", "uvicorn_worker"),
)
