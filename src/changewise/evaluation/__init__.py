"""Scoring a model on a held-out split, with blind controls."""
