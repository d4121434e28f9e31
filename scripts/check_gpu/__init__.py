"""Check and measure the CUDA path, offline, with random weights in Qwen3-8B's and Qwen3-0.6B's shapes."""
