"""Dense models: a backbone with a head and a fusion, or a whole module."""
