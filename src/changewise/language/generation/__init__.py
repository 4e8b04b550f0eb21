"""Captions, questions and answers that rules write from a mask."""
