"""Questions about single changed regions, curated as in RSRCC (arXiv 2604.20623)."""
