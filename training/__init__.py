"""Fit heads and fusions on a frozen backbone."""
