"""What several commands need, and an app does not. No torch."""
