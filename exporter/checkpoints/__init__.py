"""Find a checkpoint's files, and read what travels with its weights."""
