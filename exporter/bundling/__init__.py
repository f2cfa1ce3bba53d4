"""Write a bundle, check it, and move it into place."""
