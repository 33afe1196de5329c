"""The onnx dialect: one op for each node, generated from `onnx.defs`, with no shape rules."""
