"""Read images and video, and draw results."""
