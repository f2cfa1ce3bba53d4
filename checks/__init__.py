"""`validate` and `doctor`: whether a bundle and this machine work. No torch."""
