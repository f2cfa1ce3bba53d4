"""A package, so that no installed one of this name can stand in for it."""
