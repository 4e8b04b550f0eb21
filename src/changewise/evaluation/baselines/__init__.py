"""Captions and answers that need no trained language head, to set beside a model's."""
