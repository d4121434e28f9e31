"""Checkpoints: finding, checking and loading them, and their text."""
