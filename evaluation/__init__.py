"""Data sets, fitting, metrics and benchmarks."""
