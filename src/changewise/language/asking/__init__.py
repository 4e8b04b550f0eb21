"""Whether a user's question is within a model's scope, or is one to measure."""
