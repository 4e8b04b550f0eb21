"""HTML pages and plots from plain data."""
