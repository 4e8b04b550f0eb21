"""Plain modules: the encoder, the heads and the model folder."""
