"""Parts of the baseline architectures, written from their papers' descriptions."""
