"""Inputs that are the same in every process and cost no memory but their own."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.random import default_rng
from numpy.typing import NDArray

_BERT_VOCABULARY = 30522


def token_ids(shape: tuple[int, ...], vocabulary: int) -> NDArray[numpy.int64]:
    return default_rng(shape).integers(1, vocabulary, shape, numpy.int64)


def bert_inputs(shape: tuple[int, int]) -> dict[str, NDArray[Any]]:
    return {
        "input_ids": token_ids(shape, _BERT_VOCABULARY),
        "attention_mask": numpy.ones(shape, numpy.int64),
        "token_type_ids": numpy.zeros(shape, numpy.int64),
    }


def floats(shape: tuple[int, ...]) -> NDArray[numpy.float32]:
    return default_rng(shape).random(shape, numpy.float32)
