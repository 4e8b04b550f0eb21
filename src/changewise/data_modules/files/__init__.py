"""Rasters, masks and archives as they lie on disk."""
