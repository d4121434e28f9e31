"""ZeroGPU's scheduler and the Hub, as far as their clients need them, on loopback."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serving(mock):
    """`mock.answer(method, path, query, body)` gives a status, and JSON or text. Sets `mock.url`."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length") or 0))
            status, answer = mock.answer(self.command, address.path, dict(parse_qsl(address.query)), body)
            content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            if status == 404:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()


class Scheduler:
    def __init__(self):
        self.calls = []  # (path, query)
        self.seconds_left = 120

    def answer(self, method, path, query, body):
        self.calls.append((path, query))
        if path != "/schedule":
            return 200, {}
        if int(query["durationSeconds"]) > self.seconds_left:
            return 429, {"left": self.seconds_left, "wait": 3600}
        return 200, {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "0", "allowToken": "allowed"}

    def environment(self, home):
        """The variables that make an app take itself for a ZeroGPU Space, with this scheduler."""
        (home / "cgroup").write_text("0::/space\n")
        return {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": self.url,
            "ZEROGPU_PROC_SELF_CGROUP_PATH": str(home / "cgroup"),
            "ZEROGPU_OFFLOAD_DIR": str(home / "packed"),
            "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(home / "nothing"),
        }

    def queries(self, path):
        return [query for called, query in self.calls if called == path]


class Hub:
    """It knows one Space, me/race."""

    def __init__(self):
        self.requests = []
        self.created, self.refusal, self.hardware, self.host = None, None, None, None
        self.files, self.variables = {}, {}
        self.stages = [{"stage": "BUILDING"}, {"stage": "APP_STARTING"}, {"stage": "RUNNING"}]

    def answer(self, method, path, query, body):
        self.requests.append(path)
        route = path.removeprefix("/api/").removeprefix("spaces/me/race").strip("/")
        if route == "repos/create":
            if self.refusal:
                return self.refusal
            self.created = json.loads(body)
            return 200, {"url": f"{self.url}/spaces/me/race"}
        if route == "validate-yaml":
            return 200, {}
        if not self.created:
            return 404, {"error": "Repository not found"}
        if route in ("", "revision/main"):
            return 200, {"id": "me/race", "host": self.host}
        if route == "variables":
            if method == "POST":
                self.variables[json.loads(body)["key"]] = json.loads(body)["value"]
            elif method == "DELETE":
                del self.variables[json.loads(body)["key"]]
            return 200, {name: {"value": value} for name, value in self.variables.items()}
        if route == "settings":
            self.created |= json.loads(body)
            return 200, {}
        if route == "hardware":
            self.hardware = json.loads(body)["flavor"]
            return 200, {"stage": "BUILDING"}
        if route == "tree/main":
            return 200, [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.files]
        if route == "preupload/main":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [file | regular for file in json.loads(body)["files"]]}
        if route == "commit/main":
            for change in map(json.loads, body.splitlines()):
                if change["key"] == "file":
                    self.files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
                elif change["key"] == "deletedFile":
                    del self.files[change["value"]["path"]]
            return 200, {"commitUrl": f"{self.url}/spaces/me/race/commit/new", "commitOid": "new"}
        if route == "runtime":
            if "commit/main" not in " ".join(self.requests):
                return 200, {"stage": "RUNNING", "hardware": {"current": self.hardware}}
            return 200, self.stages.pop(0) if len(self.stages) > 1 else self.stages[0]
        if route.startswith("logs/"):
            return 200, f'data: {{"data": "the last line of the {route.removeprefix("logs/")} log"}}\n\n'
        return 400, {"error": f"The mock Hub has no {method} {path}"}
