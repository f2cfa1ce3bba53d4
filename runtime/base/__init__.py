"""Files, sizes, lists and extras: the small things that the runtime stands on."""
