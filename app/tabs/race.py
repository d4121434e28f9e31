"""The prompt, the settings and the player."""

import gradio as gr

from app.server.racer import HARDWARE, Racer
from app.tabs.catalogue import catalogue
from app.tabs.examples import listed_examples
from app.tabs.frontend import PLOTLY, call, url, widget


def race_tab(racer: Racer) -> gr.HTML:
    """Returns the toolbar. Its value holds the lanes, and those settings that the visitor chose."""
    toolbar = widget("toolbar", {}, catalogue=catalogue(), examples=listed_examples())
    stage = widget("stage", plotly=url(PLOTLY))
    prompt = gr.Textbox(visible=False)  # only gives the event its first input; the toolbar draws the box

    running = toolbar.submit(
        racer.watch,
        inputs=[prompt, toolbar],
        outputs=stage,
        js=call("race", "inputs"),
        concurrency_id=HARDWARE,
        trigger_mode="always_last",
        show_progress="minimal",  # hidden, but race.js reads the place in the queue from it
        show_progress_on=toolbar,
        api_visibility="private",
    )
    running.failure(None, js=call("race", "onFailure"))
    toolbar.stop(None, cancels=running, api_visibility="private")
    return toolbar
