"""From a baked model to ONNX files."""
