"""Bring an image of any size to a graph, and its maps back."""
