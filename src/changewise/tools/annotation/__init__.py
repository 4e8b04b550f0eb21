"""Captions and questions for a dataset that has only masks. See docs/more-data.md."""
