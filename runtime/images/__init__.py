"""From a file, a PIL image or an array to uint8 RGB."""
