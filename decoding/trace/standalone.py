"""The player and its traces as one HTML page that needs no server. The player's export/standalone.js does the same."""

import html
import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from decoding.errors import DraftraceError
from decoding.files import ASSETS
from decoding.trace.records import Race

PLAYER = ASSETS / "player"
_NOTEBOOK_HEIGHT = 520  # pixels: the embedded player and its margins


def player_files() -> list[str]:
    """The player's files, by their paths in its folder."""
    paths = (path for path in PLAYER.rglob("*") if path.suffix in (".js", ".css", ".html"))
    return sorted(path.relative_to(PLAYER).as_posix() for path in paths)


def player_scripts(*, plots: bool = True) -> str:
    """HTML for a page's head. It defines `window.draftracePlayer`, a promise of the player's module.

    With `plots` it carries Plotly too, which adds several megabytes.
    """
    sources = {name: (PLAYER / name).read_text(encoding="utf-8") for name in player_files()}
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8") if plots else ""
    payload = _script_data({"files": sources, "plotly": plotly})
    loader = sources["export/loader.js"]
    return f'<script id="player-sources" type="application/json">{payload}</script><script>{loader}</script>'


def standalone_html(trace: Race) -> str:
    """The player, Plotly and this trace in one page."""
    return static_site({"Recording": trace})


def static_site(recordings: Mapping[str, Race]) -> str:
    """One standalone page with a switch between recordings, by title. The first plays on arrival."""
    if not recordings:
        raise DraftraceError("There is no recording to put in the page.")
    return _page(recordings, "full", player_scripts())


def notebook_html(trace: Race) -> str:
    """A frame that plays the race in a notebook's cell. It leaves Plotly out, so that the notebook stays small."""
    page = html.escape(_page({"Recording": trace}, "embed", player_scripts(plots=False)))
    style = f"width: 100%; height: {_NOTEBOOK_HEIGHT}px; border: 0"
    return f'<iframe title="Draftrace" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _page(recordings: Mapping[str, Race], mode: str, scripts: str) -> str:
    traces = [(title, trace.model_dump(mode="json")) for title, trace in recordings.items()]
    head, middle, tail = (PLAYER / "export" / "standalone.html").read_text(encoding="utf-8").split("{{}}")
    return head + scripts + middle + _script_data({"mode": mode, "recordings": traces}) + tail


def _script_data(value: Any) -> str:
    """With no "<" in it, no text can close the script element that holds it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
