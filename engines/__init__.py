"""Build TensorRT engines. Nothing in this package imports torch."""
