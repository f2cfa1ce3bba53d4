"""A run of `phasebake predict`: from files to files."""
