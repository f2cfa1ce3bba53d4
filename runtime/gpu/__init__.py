"""What this machine has: CUDA, its GPUs, and TensorRT libraries."""
