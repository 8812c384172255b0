"""Models that are large enough to be shared, and seeing whether they were."""

import atexit
import functools
import hashlib
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper

import inferpool
from inferpool.integrations.weights import _policy
from support.isolation import ForkServer, isolated
from support.onnx_models import random_floats, serialize
from support.weight_store import mapped_bytes, why_not_shared

SIDE = 160
_models = None
FEED = {"x": random_floats(3, SIDE, seed=99)}


@functools.cache
def _server():
    server = ForkServer(__name__)
    atexit.register(server.close)
    return server


def in_new_process(test):
    """Forks from a server that has imported ONNX Runtime and hooked nothing."""
    return isolated(test, lambda folder: _server().fork(folder))


def dense(seed=0):
    """Every seed gives a model of the same size."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"]), helper.make_node("Tanh", ["a"], ["y"])]
    return serialize(nodes, ["x"], ["y"], {"w": random_floats(SIDE, SIDE, seed=seed) / 20})


def saved(folder, model, name="model.onnx"):
    Path(folder, name).write_bytes(model)
    return Path(folder, name)


def options_with(entries=None, **properties):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in properties.items():
        setattr(options, name, value)
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return options


def turn_on(folder):
    """With a store inside the folder, which it returns."""
    global _models
    _models = Path(folder)
    _policy.THROWAWAY_SECONDS = 0  # tests drop every model at once
    store = Path(folder, "store")
    inferpool.install("onnxruntime")
    inferpool.configure(share_weights=store)
    return store


def as_file(model):
    """Only a model in a file is shared."""
    if not isinstance(model, bytes):
        return model
    path = _models / f"{hashlib.sha256(model).hexdigest()}.onnx"
    return path if path.exists() else saved(_models, model, path.name)


def load(model, options=None, **keywords):
    return onnxruntime.InferenceSession(as_file(model), options or options_with(), **keywords)


def load_unshared(store, model, options=None, **keywords):
    inferpool.configure(share_weights=False)
    try:
        return load(model, options, **keywords)
    finally:
        inferpool.configure(share_weights=store)


def bits(session, feed=FEED):
    outputs = map(np.asarray, session.run(None, feed))
    return [(o.dtype, o.shape, o.tolist() if o.dtype == object else o.tobytes()) for o in outputs]


def interface(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [
        [[(each.name, each.type, each.shape) for each in group] for group in groups],
        *(
            {n: v for n in dir(about) if n[0] != "_" and not callable(v := getattr(about, n))}
            for about in (session.get_modelmeta(), session.get_session_options())
        ),
        session.get_providers(),
        session.get_provider_options(),
        session._model_path,
        session._model_bytes,
    ]


def check_shared(store, model, feed=FEED, make_options=options_with, **keywords):
    """Load it with and without the store, and return the shared session."""
    plain = load_unshared(store, model, make_options(), **keywords)
    before = mapped_bytes(store)
    session = load(model, make_options(), **keywords)
    assert why_not_shared() is None, why_not_shared()
    assert mapped_bytes(store) > before
    assert bits(session, feed) == bits(plain, feed)
    assert interface(session) == interface(plain)
    return session


def check_not_shared(store, reason, model, make_options=options_with, **keywords):
    plain = load_unshared(store, model, make_options(), **keywords)
    before = mapped_bytes(store)
    session = load(model, make_options(), **keywords)
    assert reason in why_not_shared()
    assert mapped_bytes(store) == before
    assert (bits(session), interface(session)) == (bits(plain), interface(plain))
