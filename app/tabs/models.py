"""Chooses the models that the server races. Never on a Space."""

from collections.abc import Iterator

import gradio as gr

from app.server.feed import line
from app.server.loader import Choice, Loader
from app.server.racer import HARDWARE
from app.tabs.frontend import widget
from decoding import DraftraceError


def models_tab(loader: Loader, tab: gr.Tab) -> None:
    def presets() -> gr.Dropdown:
        from decoding.models.presets import preset_names

        return gr.Dropdown(choices=preset_names(), value=loader.status().get("preset"))

    def load_preset(name: str | None) -> Iterator[str]:
        yield from _switch(loader, Choice(preset=name)) if name else [line(error="Choose a preset first.")]

    def load_own(*names: str | None) -> Iterator[str]:
        choice = Choice(None, *((name or "").strip() for name in names))
        yield from _switch(loader, choice) if choice.target else [line(error="Name a target model first.")]

    summary = widget("models")
    with gr.Row():
        with gr.Column(scale=1, elem_classes="panel-card"):
            preset = gr.Dropdown([], label="Preset", info="Bundled, or saved by draftrace tune.", interactive=True)
            use_preset = gr.Button("Load preset")
        with gr.Column(scale=2, elem_classes="panel-card"):
            own = [
                gr.Textbox(label=label, info=info, placeholder="A Hub id or a folder", max_lines=1)
                for label, info in (
                    ("Target", "The model whose answer every lane gives."),
                    ("Draft", "A small model with the target's tokenizer, for CARD and speculative."),
                    ("PARD draft", "A checkpoint with a mask token, or an adapter file from draftrace adapt."),
                )
            ]
            use_own = gr.Button("Load these models")

    tab.select(presets, outputs=preset, queue=False, show_progress="hidden", api_visibility="private")
    for button, load, inputs in ((use_preset, load_preset, [preset]), (use_own, load_own, own)):
        button.click(load, inputs, summary, concurrency_id=HARDWARE, show_progress="hidden", api_visibility="private")


def _switch(loader: Loader, choice: Choice) -> Iterator[str]:
    yield line(status="Starting")
    try:
        for activity in loader.switch(choice):
            yield line(status=activity)
    except DraftraceError as error:
        yield line(error=str(error))
    else:
        yield line(end=True)
