"""Labelled images and image sequences, as they lie on disk."""
