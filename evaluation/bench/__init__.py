"""A fair comparison of every way to run a bundle on this machine."""
