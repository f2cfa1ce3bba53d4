"""A result's files: their names, their contents and their record."""
