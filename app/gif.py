"""A race as an animated GIF. The player draws and encodes it, in a headless Chromium."""

import base64
import shutil
from typing import NamedTuple

from decoding.errors import DraftraceError, first_line
from decoding.trace.format import Trace
from decoding.trace.standalone import player_scripts

_FILM = """async ([trace, clip]) => {
    const player = (await draftracePlayer).createPlayer(document.createElement("div"));
    player.open(trace, { autoplay: false });
    try {
        const reader = new FileReader();
        reader.readAsDataURL(await player.gif(clip));
        await new Promise((resolve) => (reader.onloadend = resolve));
        return { base64: reader.result.split(",")[1] };
    } catch (error) {
        return { refusal: error.message };
    }
}"""


class Rounds(NamedTuple):
    lane: str  # its id
    first: int  # counted from 1
    last: int


def gif(trace: Trace, rounds: Rounds | None = None, *, dark: bool = False) -> bytes:
    """The whole race, or some rounds of one lane at a lesson's pace."""
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise DraftraceError(
            "A GIF needs Playwright and a Chromium. Run `pip install playwright` (Draftrace's `gif` extra), then "
            "`playwright install chromium`. The page's Save GIF needs neither."
        ) from None

    clip = {"dark": dark, "rounds": rounds and {"lane": rounds.lane, "from": rounds.first - 1, "to": rounds.last - 1}}
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=installed_chromium())
        except Error as error:
            raise DraftraceError(
                f"A GIF needs a Chromium, and none starts ({first_line(error)}). Run `playwright install chromium`."
            ) from None
        try:
            page = browser.new_page(offline=True)
            page.set_content(f"<!doctype html><head>{player_scripts()}</head>")
            result = page.evaluate(_FILM, [trace.to_json(), clip])
        except Error as error:
            raise DraftraceError(f"Chromium could not draw the GIF: {first_line(error)}") from None
        finally:
            browser.close()
    if "refusal" in result:
        raise DraftraceError(result["refusal"])
    return base64.b64decode(result["base64"])


def installed_chromium() -> str | None:
    """The Chromium on PATH. Without one, Playwright looks for its own."""
    return shutil.which("chromium") or shutil.which("chromium-browser")
