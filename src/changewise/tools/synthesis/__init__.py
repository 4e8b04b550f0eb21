"""Labelled pairs from single real images: a plan, then a mask, then the later image."""
