"""Train a fusion on activations that the frozen backbone gives once."""
