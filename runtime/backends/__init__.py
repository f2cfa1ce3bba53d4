"""The ways to run a graph: TensorRT, and ONNX Runtime on a GPU or the CPU."""
