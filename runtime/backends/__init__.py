"""The ways to run a graph: TensorRT, OpenVINO, and ONNX Runtime on a GPU or the CPU."""
