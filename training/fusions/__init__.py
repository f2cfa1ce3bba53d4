"""`fit-fusion`, and how each fusion trains."""
