"""Prove that a graph or an engine agrees with PyTorch."""
