"""The entry point of a Hugging Face Space. `python app.py` runs the same page on your own machine."""

import os

from app.loader import Choice, Loader
from app.page import build_page
from app.serve import launch

loader = Loader(Choice(preset=os.environ.get("DRAFTRACE_PRESET")))
demo = build_page(loader)

if __name__ == "__main__":
    launch(demo, loader)
