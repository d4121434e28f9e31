"""A bare page on a loopback server for a player's folder, for its tests and its benchmark."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any

_PAGE = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>Host</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<link rel="stylesheet" href="/player.css"><body style="margin: 0 8px"><div id="host"></div></body></html>"""

# Takes a trace's JSON or null, the player's options, and how to open the trace.
MOUNT = """async ([trace, options, how]) => {
    const { createPlayer } = await import("/player.js");
    window.player = createPlayer(document.getElementById("host"), options);
    if (trace && !player.open(trace, how)) throw new Error(document.querySelector(".refusal").textContent);
}"""


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        if path == "/plotly.js":
            return str(files("plotly") / "package_data" / "plotly.min.js")
        return super().translate_path(path)

    def do_GET(self) -> None:
        if self.path != "/":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(_PAGE)

    def log_message(self, *_: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # a browser asks for many modules at once


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Yield the page's address."""
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
