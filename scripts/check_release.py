"""Check that what `draftrace deploy` uploads is enough: alone in an empty folder, with only its
requirements installed under the Space's Python, it must start and serve a race.

python -m scripts.check_release [--python PATH] [--preset NAME]    # minutes, and several GB for torch
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from app.space.bundle import app_files, write_files
from app.tabs.frontend import url
from app.space.trial import report_trial
from decoding import DraftraceError

_START_SECONDS = 600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default="python3.12", help="A Python 3.12. Default: python3.12 on PATH.")
    parser.add_argument("--preset", default="small", help="The preset to race. Default: small.")
    arguments = parser.parse_args()
    try:
        with TemporaryDirectory(prefix="draftrace-release-") as scratch:
            check(Path(scratch).resolve(), arguments.python, arguments.preset)
    except (DraftraceError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The release check failed: {error}")
    print("The release check passed.")


def check(scratch: Path, python: str, preset: str) -> None:
    version = subprocess.run([python, "--version"], check=True, capture_output=True, text=True).stdout.strip()
    if not version.startswith("Python 3.12."):
        raise DraftraceError(f"{python} is {version}, and a Space runs 3.12.")
    folder, files = scratch / "space", app_files(preset)
    write_files(files, folder)
    print(f"Installing the requirements of {len(files)} files under {version}", flush=True)
    subprocess.run([python, "-m", "venv", scratch / "venv"], check=True)
    fresh = scratch / "venv" / "bin" / "python"
    subprocess.run([fresh, "-m", "pip", "install", "--quiet", "-r", "requirements.txt"], cwd=folder, check=True)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "DRAFTRACE_HOME": str(scratch / "home"),
        "DRAFTRACE_PRESET": preset,
        "GRADIO_SERVER_PORT": str(port),
        "SPACE_ID": "release/check",
    }
    with subprocess.Popen([fresh, "app.py"], cwd=folder, env=environment) as server:
        try:
            address = f"http://127.0.0.1:{port}/"
            _wait_for(server, address)
            for name in ("page/stage.js", "player/player.js", "recordings/code.json"):
                urlopen(address + url(folder / "assets" / name)).close()
            trace = report_trial(address, print)
        finally:
            server.kill()
    if len(trace.lanes) != 4 or not all(lane.token_ids for lane in trace.lanes):
        raise DraftraceError("The race didn't have four lanes with tokens.")


def _wait_for(server: subprocess.Popen[bytes], address: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urlopen(address).close()
            return
        except OSError:
            time.sleep(1)
    raise DraftraceError("app.py didn't start.")


if __name__ == "__main__":
    main()
