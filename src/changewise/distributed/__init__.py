"""One job on many devices: starting its processes, their exchanges, and sharding the LLM."""
