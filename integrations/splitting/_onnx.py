"""Cutting the inputs of an ONNX model, as far as the proof allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from inferpool.integrations.splitting._batch import Batch, Layout, NotSplitError, is_array
from inferpool.integrations.splitting._proof.graph import read_model
from inferpool.integrations.splitting._proof.values import Shape
from inferpool.integrations.splitting._proof.walk import Proof, prove
from inferpool.integrations.splitting._proof.wire import UnreadableError

_PROOFS_KEPT = 256


class OnnxModel:
    """A model's graph without its weights, and the latest proofs about it."""

    def __init__(self, file: BinaryIO) -> None:
        try:
            model = read_model(file)
        except UnreadableError as error:
            raise NotSplitError(str(error)) from None
        self.graph = model.graph

        @lru_cache(_PROOFS_KEPT)
        def proof(shapes: tuple[tuple[str, Shape], ...], outputs: tuple[str, ...]) -> Proof | str:
            return prove(model, dict(shapes), outputs)

        self._proof = proof

    def prove(self, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> Proof:
        proof = self._proof(tuple(shapes.items()), tuple(outputs))
        if isinstance(proof, str):
            raise NotSplitError(proof)
        return proof

    def batch_of(self, feed: Mapping[str, Any], outputs: Sequence[str]) -> Batch:
        for name, value in feed.items():
            if not (is_array(value) and isinstance(value, np.ndarray)):
                raise NotSplitError(f"the input {name!r} is not a NumPy array")
        proof = self.prove({name: value.shape for name, value in feed.items()}, outputs)
        if proof.batch < 2:
            raise NotSplitError("it has only one row")

        def inputs_of(rows: slice) -> dict[str, Any]:
            cut = {n: feed[n][(*[slice(None)] * axis, rows)] for n, axis in proof.inputs.items()}
            return {**feed, **cut}

        def layouts_of(results: Sequence[Any], rows: int) -> list[Layout | None]:
            for name, result, proved in zip(outputs, results, proof.outputs, strict=True):
                if not is_array(result) or result.shape != proved.shape_for(rows):
                    raise NotSplitError(f"the output {name!r} does not have the shape proved")
            return [each.rows and Layout(*each.rows) for each in proof.outputs]

        return Batch(proof.batch, inputs_of, layouts_of, proof.row_bytes)
