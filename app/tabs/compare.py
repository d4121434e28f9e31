"""Races a whole file of prompts. Never on a Space."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from app.server.loader import Loader
from app.server.racer import HARDWARE
from app.tabs.comparison import bench_folder, compare, pack_traces
from app.tabs.frontend import PLOTLY, call, enable_while_busy, url, widget
from decoding.settings import NAMES


def compare_tab(loader: Loader, settings: gr.HTML) -> None:
    def run(upload: str | None, repeats: Any, chosen: Any) -> Iterator[tuple[str, Any]]:
        for progress, report in compare(loader, upload, repeats, chosen):
            yield progress, gr.skip() if report is None else report

    gr.set_static_paths([bench_folder()])
    with gr.Row(elem_classes="panel-card", elem_id="job"):
        upload = gr.File(label="Prompt file: text, CSV, JSON or JSONL", height=140, scale=3, elem_id="prompt-file")
        with gr.Column(scale=2):
            repeats = gr.Number(1, label="Repeats", info="Races for each prompt.")
            with gr.Row():
                start = gr.Button("Compare", variant="primary", elem_id="start-compare", min_width=96)
                stop = gr.Button("Stop", interactive=False, elem_id="stop-compare", min_width=96)
    progress = widget("progress")
    report = widget("report", plotly=url(PLOTLY), names=NAMES, server_functions=[pack_traces])

    running = start.click(
        run,
        inputs=[upload, repeats, settings],
        outputs=[progress, report],
        js=call("progress", "join"),
        concurrency_id=HARDWARE,
        show_progress="hidden",
        api_visibility="private",
    )
    running.failure(None, js=call("progress", "stop"))
    stop.click(None, js=call("progress", "stop"), cancels=running, api_visibility="private")
    enable_while_busy(progress, start=start, stop=stop)
