"""The C3-Bench protocol (arXiv 2606.25445): an LLM judge of captions, and reversibility."""
