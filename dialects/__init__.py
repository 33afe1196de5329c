"""The `onnx` and `torch` dialects, and the types, sizes and tensors that they share."""
