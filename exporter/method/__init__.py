"""Phase marginalization itself: its geometry, the plain reference, and the form that is traced."""
