"""Scores on plain data, on the 0 to 100 scale."""
