"""`diagnose`: one image's phases, compared and drawn."""
