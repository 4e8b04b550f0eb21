"""The readers under `text_files` and `mask_files`, which score what any model wrote to disk."""
