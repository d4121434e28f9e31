"""Races a whole file of prompts. Never on a Space."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from app.server.loader import Loader
from app.server.racer import HARDWARE
from app.tabs.comparison import Source, compare, export_report, open_report, preview
from app.tabs.frontend import PLOTLY, call, enable_while_busy, url, widget
from decoding.bench.folder import jobs_folder
from decoding.files import ASSETS


def compare_tab(loader: Loader, settings: gr.HTML) -> None:
    def look(*source: Any) -> str:
        return preview(Source(*source))

    def run(chosen: Any, repeats: Any, *source: Any) -> Iterator[str]:
        yield from compare(loader, Source(*source), repeats, chosen)

    gr.set_static_paths([jobs_folder()])
    with gr.Row(elem_classes="panel-card", elem_id="job"):
        label = "Prompt file: text, CSV, JSON, JSONL or Parquet"
        upload = gr.File(label=label, height=116, scale=2, elem_id="prompt-file")
        with gr.Column(scale=3):
            with gr.Row():
                column = gr.Textbox(label="Column", placeholder="Automatic", max_lines=1, min_width=110)
                limit = gr.Textbox(label="Sample of", placeholder="All prompts", max_lines=1, min_width=110)
                repeats = gr.Number(1, label="Repeats", min_width=80)
            with gr.Row(elem_id="actions"):
                skip = gr.Checkbox(label="Skip rows that can't be raced", container=False, elem_id="skip")
                start = gr.Button("Compare", variant="primary", elem_id="start-compare", min_width=96)
                stop = gr.Button("Stop", interactive=False, elem_id="stop-compare", min_width=96)
    source = [upload, column, limit, skip]
    shown, progress = widget("preview"), widget("progress")
    example = url(ASSETS / "report" / "example.json")
    widget("report", plotly=url(PLOTLY), example=example, server_functions=[open_report, export_report])

    changes = [upload.change, column.blur, column.submit, limit.blur, limit.submit, skip.input]
    gr.on(changes, look, source, shown, trigger_mode="always_last", show_progress="hidden", api_visibility="private")
    running = start.click(
        run,
        inputs=[settings, repeats, *source],
        outputs=progress,
        js=call("progress", "join"),
        concurrency_id=HARDWARE,
        show_progress="hidden",
        api_visibility="private",
    )
    running.failure(None, js=call("progress", "stop"))
    stop.click(None, js=call("progress", "stop"), cancels=running, api_visibility="private")
    enable_while_busy(progress, start=start, stop=stop)
