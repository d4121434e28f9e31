"""The prompt, the settings and the player."""

from dataclasses import asdict

import gradio as gr

from app.server.racer import HARDWARE, Racer
from app.tabs.examples import examples
from app.tabs.frontend import PLOTLY, call, enable_while_busy, url, widget
from decoding import Settings
from decoding.settings import NAMES


def race_tab(racer: Racer) -> gr.HTML:
    """Returns the toolbar. Its value holds the settings that the visitor chose, and no others."""
    recorded = [asdict(example) | {"url": url(example.recording)} for example in examples()]
    with gr.Row(elem_id="ask"):
        prompt = gr.Textbox(
            recorded[0]["prompt"],
            label="Prompt",
            placeholder="Write a prompt for the models to race on",
            max_lines=8,
            container=False,
            elem_id="prompt",
        )
        run = gr.Button("Run", variant="primary", scale=0, min_width=96, elem_id="run")
        stop = gr.Button("Stop", interactive=False, scale=0, min_width=96, elem_id="stop")
    toolbar = widget("toolbar", {}, examples=recorded, fields=Settings.model_json_schema()["properties"], names=NAMES)
    stage = widget("stage", plotly=url(PLOTLY), first=recorded[0]["url"])

    running = gr.on(
        [run.click, prompt.submit],
        racer.watch,
        inputs=[prompt, toolbar],
        outputs=stage,
        js=call("stage", "join"),
        concurrency_id=HARDWARE,
        show_progress="minimal",  # hidden, but stage.js reads the place in the queue from it
        show_progress_on=toolbar,
        api_visibility="private",
    )
    running.failure(None, js=call("stage", "fail"))
    stop.click(None, js=call("stage", "stop"), cancels=running, api_visibility="private")
    toolbar.select(None, outputs=prompt, js=call("toolbar", "offeredPrompt"))
    toolbar.stop(None, cancels=running, api_visibility="private")
    toolbar.copy(None, inputs=prompt, js=call("toolbar", "copyLink"))
    enable_while_busy(stage, start=run, stop=stop)
    return toolbar
