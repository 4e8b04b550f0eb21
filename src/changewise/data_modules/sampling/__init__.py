"""From tiles to augmented batches."""
