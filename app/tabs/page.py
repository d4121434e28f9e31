"""The Gradio page, and its one API endpoint."""

from typing import Any

import gradio as gr

from app.server.loader import Loader
from app.server.racer import HARDWARE, Racer
from app.space import hosting
from app.space.limits import MAX_QUEUE
from app.tabs.compare import compare_tab
from app.tabs.examples import listed_examples
from app.tabs.frontend import PLOTLY, widget
from app.tabs.models import models_tab
from app.tabs.race import race_tab
from decoding.files import ASSETS


def build_page(loader: Loader) -> gr.Blocks:
    """Nothing is loaded here. A Space gets the race alone: the other tabs don't exist there, nor their routes."""
    gr.set_static_paths([ASSETS, PLOTLY])
    racer = Racer(loader)

    def status(_: Any) -> dict[str, Any]:
        return loader.status()

    demo = gr.Blocks(title="Draftrace", fill_width=True, analytics_enabled=False)
    with demo:
        widget("masthead", server_functions=[status])
        widget("classroom", examples=listed_examples())
        if hosting.is_public():
            race_tab(racer)
        else:
            with gr.Tabs(elem_id="tabs"):
                with gr.Tab("Race", elem_id="race-tab"):
                    settings = race_tab(racer)
                with gr.Tab("Compare"):
                    compare_tab(loader, settings)
                with gr.Tab("Models") as tab:
                    models_tab(loader, tab)
        gr.api(racer.race, api_name="race", concurrency_id=HARDWARE)  # type: ignore[attr-defined]
    # By default Gradio tells those who wait their place only when a race starts, not when someone leaves.
    demo.queue(status_update_rate=1, api_open=False, max_size=MAX_QUEUE, default_concurrency_limit=1)
    return demo
