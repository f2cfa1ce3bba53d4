"""Search for the most accurate bundle within a latency budget."""
