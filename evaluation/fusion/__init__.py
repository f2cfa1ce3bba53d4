"""Released under this path. The code is in `training/fusions`."""
