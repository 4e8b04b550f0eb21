"""Datasets on disk, turned into batches of pairs."""
