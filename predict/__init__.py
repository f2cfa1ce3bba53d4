"""A run of `phasebake predict`: from files and streams to files. No torch."""
