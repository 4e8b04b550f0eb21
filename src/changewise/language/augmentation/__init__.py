"""Text for a flipped, reworded or unchanged pair."""
