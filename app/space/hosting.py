"""Where the server runs."""

import os

from spaces.config import Config


def on_zero_gpu() -> bool:
    return bool(Config.zero_gpu)


def is_public() -> bool:
    """A Space serves strangers: one preset, short races, and no uploads."""
    return on_zero_gpu() or bool(os.environ.get("SPACE_ID"))
