"""The language heads, and the packing and decoding that they share."""
