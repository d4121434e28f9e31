"""Hugging Face Spaces: their limits, ZeroGPU, and deployment."""
