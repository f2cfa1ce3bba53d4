"""What this machine has: its CPU, CUDA, its GPUs and TensorRT's libraries."""
