"""What measures the figures in docs/. Each is started through its link in scripts/."""
