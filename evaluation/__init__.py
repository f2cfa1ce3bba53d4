"""Measure a bundle: its accuracy, its latency, and where its phases disagree."""
