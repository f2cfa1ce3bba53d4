"""Decide where half precision is safe, and what to do where it is not."""
