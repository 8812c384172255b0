"""A published transformer, with requests of many shapes."""

import numpy as np
import pytest

import inferpool
from support.onnx_sessions import (
    assert_same,
    in_fresh_process,
    live_bytes,
    new_session,
    run_plainly,
)

pytestmark = pytest.mark.large


@pytest.fixture
def model():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def request(batch, length):
    tokens = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


@in_fresh_process
def test_same_outputs_and_a_limit_that_holds(model):
    requests = [request(*shape) for shape in ((1, 8), (4, 96), (8, 128), (4, 96), (3, 17))]
    stock = new_session(model=model)
    inferpool.install("onnxruntime")
    session = new_session(model=model)
    weights = live_bytes()
    for inputs in requests:
        assert_same(run_plainly(session, inputs), run_plainly(stock, inputs))
    peak = inferpool.stats().peak_live_bytes
    assert peak > weights > 0

    inferpool.configure(limit=peak * 11 // 10, split="off")
    with pytest.raises(Exception, match="INFERPOOL_LIMIT"):
        run_plainly(session, request(16, 384))
    assert live_bytes() == weights
    # Each shape has been seen before, and must still fit.
    for inputs in requests:
        assert_same(run_plainly(session, inputs), run_plainly(stock, inputs))
