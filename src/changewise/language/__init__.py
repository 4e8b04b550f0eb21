"""Direction words, facts read off a mask, claims read off a text, and text by rule."""
