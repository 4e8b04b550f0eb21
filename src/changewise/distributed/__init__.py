"""One job on many devices: its processes, their exchanges, and sharding the LLM."""
