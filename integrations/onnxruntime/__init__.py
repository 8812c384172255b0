"""ONNX Runtime on the pool. Importing this module hooks nothing."""
