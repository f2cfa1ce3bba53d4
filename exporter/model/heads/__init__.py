"""Heads, which turn the tokens of a backbone into a map."""
