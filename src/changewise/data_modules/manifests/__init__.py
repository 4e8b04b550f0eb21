"""A dataset as one table of files and texts."""
