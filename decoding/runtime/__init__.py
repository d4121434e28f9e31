"""How a model runs: contexts over an arena of cache slots, the runners, and token choice."""
