"""The `tensorrt` backend: an engine, replayed as a CUDA graph."""
