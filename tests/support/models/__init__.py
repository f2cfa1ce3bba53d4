"""Made-up models, for the benchmarks and the tests."""
