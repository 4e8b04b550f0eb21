"""From overrides to a checked config, with no torch."""
