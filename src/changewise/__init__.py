"""One model for change masks, captions and answers on before/after satellite images."""

__version__ = "0.1.0"
