"""A page on a loopback server that mounts the player, and real traces from tiny models."""

import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import pytest

from decoding.files import ASSETS
from tests.browser import chromium, watch
from tests.player.traces import paced

HOST_PAGE = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>Host</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<link rel="stylesheet" href="/player.css"><body style="margin: 0 20px"><div id="host"></div></body></html>"""

MOUNT = """async ([trace, plotlyUrl]) => {
    const { createPlayer } = await import("/player.js");
    window.player = createPlayer(document.getElementById("host"), { plotlyUrl });
    if (trace && !player.open(trace, { label: "Recording" })) throw new Error("The trace was refused.");
}"""


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        if path == "/plotly.js":
            return str(files("plotly") / "package_data" / "plotly.min.js")
        self.directory = str(ASSETS / "player")
        return super().translate_path(path)

    def do_GET(self):
        if self.path != "/":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(HOST_PAGE)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="package")
def origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, origin):
    """Open a URL. No page may log an error, or ask for anything but itself and the loopback server."""
    visits = []

    def visit(url, width=1440, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        visits.append((page, url, watch(page)))
        page.goto(url)
        return page

    yield visit
    for page, _, _ in visits:
        page.close()
    for _, url, seen in visits:
        assert seen.errors == []
        assert [request for request in seen.requests if not request.startswith((url, "blob:", "data:"))] == []


@pytest.fixture
def mount(visit, origin):
    """The player with a trace open. Plotly takes a second to load, so it comes only when asked for."""

    def mount(trace=None, *, plots=False, **options):
        page = visit(origin, **options)
        page.evaluate(MOUNT, [trace and trace.to_json(), "/plotly.js" if plots else None])
        if plots and trace:
            page.wait_for_selector(".tokens-plot .js-line", state="attached")
        return page

    return mount


@pytest.fixture(scope="package")
def race(engine):
    """CARD overlapped, at width 50."""
    settings = {"speculative_k": 4, "pard_k": 4, "card_width": 50, "card_path_limit": 4, "card_ratio": 3}
    return paced(engine.race("A kite", max_new_tokens=32, card_schedule="overlapped", **settings))


@pytest.fixture(scope="package")
def turns(engine):
    """CARD taking turns with a 30-node tree, sampled, and with PARD's proposals cut by confidence."""
    settings = {"speculative_k": 4, "pard_k": 4, "card_width": 6, "card_path_limit": 5, "pard_confidence": 0.05}
    return paced(engine.race("A kite", max_new_tokens=32, card_schedule="turns", temperature=0.8, seed=1, **settings))
