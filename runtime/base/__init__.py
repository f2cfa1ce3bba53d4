"""Files, sizes and extras: the small things that the runtime stands on."""
