"""Turning an ordinary small model into a PARD draft, by conditional drop-token (COD) training."""
