"""`run`, which binds a session's inputs and outputs to pool tensors. It needs no hook."""

from inferpool.integrations.onnxruntime._binding._run import run

__all__ = ["run"]
