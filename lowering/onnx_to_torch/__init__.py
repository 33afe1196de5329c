"""The walk that lowers the onnx dialect, and the lowering of each operator."""
