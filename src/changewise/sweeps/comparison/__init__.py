"""From folders of scores to ranked settings."""
