"""Rewrites of a traced graph for the runtime that will run it, one to a file."""
