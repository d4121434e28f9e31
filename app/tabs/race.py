"""The Race tab: the prompt, the settings and the player."""

from typing import Any

import gradio as gr

from app.server.defaults import default_lanes
from app.server.queue import QUEUED
from app.server.racer import Racer
from app.space import limits
from app.tabs.examples import listed_examples
from app.tabs.frontend import call, url, widget
from decoding import Settings
from decoding.limits import MAX_LANES, MAX_PROMPT_CHARACTERS
from decoding.methods import METHODS
from decoding.methods.method import Method
from decoding.trace.standalone import plotly_js


def race_tab(racer: Racer) -> gr.HTML:
    """Returns the toolbar. Its value holds the lanes and the settings that the visitor chose."""

    def stop(run: Any) -> None:  # Gradio marks a server function with an attribute, which a method can't take
        racer.stop(run)

    def quota(race: Any) -> str:
        return racer.quota_note(race)

    functions = [stop, quota] if limits.on_zero_gpu() else [stop]
    toolbar = widget("toolbar", {}, catalogue=_catalogue(racer), examples=listed_examples(), server_functions=functions)
    stage = widget("stage", plotly=url(plotly_js()))
    # With "always_last", a race that follows a Stop starts once the stopped one has ended.
    running = toolbar.submit(
        racer.watch, toolbar, stage, js=call("race", "inputs"), trigger_mode="always_last", **QUEUED
    )
    running.failure(None, js=call("race", "onFailure"))
    return toolbar


def _catalogue(racer: Racer) -> dict[str, Any]:
    """The methods and shared settings that the form is built from. assets/page/catalogue.d.ts gives the type."""
    shared = _fields(Settings.model_json_schema())
    if limits.is_public():
        shared["max_new_tokens"]["maximum"] = limits.SPACE_NEW_TOKENS
    return {
        "methods": {name: _describe(method) for name, method in METHODS.items()},
        "shared": {name: field for name, field in shared.items() if name not in ("methods", "lanes")},
        "defaultLanes": default_lanes(Settings()),
        "servers": list(racer.servers),
        "hubPage": limits.hub_page(),
        "hasQuota": limits.on_zero_gpu(),
        "maxLanes": MAX_LANES,
        "maxPromptCharacters": limits.SPACE_PROMPT_CHARACTERS if limits.is_public() else MAX_PROMPT_CHARACTERS,
    }


def _describe(method: type[Method]) -> dict[str, Any]:
    return {
        "label": method.label,
        "about": method.about,
        "colour": method.colour,
        "hasDraft": method().drafts_with is not None,
        "needsHead": method().drafts_with not in (None, "draft", "pard"),
        "options": _fields(method.model_json_schema()),
    }


def _fields(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each field's JSON Schema. An optional one is described by the type that it has when it is set."""
    return {name: field.get("anyOf", [{}])[0] | field for name, field in schema["properties"].items()}
