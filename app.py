"""The entry point of a Hugging Face Space. `python app.py` runs the same page on your own machine."""

import os

from app.server.loader import Choice, Loader
from app.server.serve import launch
from app.tabs.page import build_page

loader = Loader(Choice(preset=os.environ.get("DRAFTRACE_PRESET")))
demo = build_page(loader)

if __name__ == "__main__":
    launch(demo, loader)
