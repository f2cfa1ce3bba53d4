"""The `phasebake` command."""
