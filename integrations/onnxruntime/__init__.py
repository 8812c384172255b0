"""ONNX Runtime on the pool, and runs on pool tensors. Importing this module hooks nothing."""

from inferpool.integrations.onnxruntime._binding import run

__all__ = ["run"]
