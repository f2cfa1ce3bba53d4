"""Train a linear head on features that the backbone gives once."""
