"""Run folders and checkpoints, and opening whatever a user points at."""
