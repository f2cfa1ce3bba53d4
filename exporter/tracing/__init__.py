"""From a baked model to an ONNX graph."""
