"""Check fresh installs, outside the checkout: what a Space gets, a wheel, and this repository as a git URL.

python -m scripts.check_release [--python PATH] [--preset NAME]    # minutes, and several GB for torch
python -m scripts.check_release --reuse-packages --tiny            # installs nothing but Draftrace
"""

import argparse
import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from huggingface_hub import SpaceCard

from app.space.bundle import app_files, write_files
from app.space.trial import report_trial
from decoding import DraftraceError, Settings, Trace
from decoding.models.presets import Preset
from tests import tiny
from tests.browser import chromium, watch

_ROOT = Path(__file__).resolve().parents[1]
_START_SECONDS = 600
_PAGE_SECONDS = 60


@dataclass(frozen=True)
class Machine:
    """A virtual environment with a home of its own, in which nothing is cached but the models' downloads."""

    folder: Path
    preset: str
    reuses_packages: bool

    def run(self, *command: str | Path, **environment: str) -> str:
        program, *arguments = command
        result = subprocess.run(
            [self.program(str(program)), *arguments],
            cwd=self.folder,
            env=self.environment() | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise DraftraceError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def install(self, source: str | Path) -> None:
        alone = ["--no-deps", "--no-build-isolation", "--ignore-installed"] if self.reuses_packages else []
        self.run("python", "-m", "pip", "install", *alone, source)

    def program(self, name: str) -> Path:
        return self.folder / "venv" / "bin" / name

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CC")}
        return inherited | {"DRAFTRACE_HOME": str(self.folder / "home")}


def main() -> None:
    checks = {"space": check_space, "wheel": check_wheel, "git": check_git}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default="python3.12", help="The Python of a Space. Default: python3.12 on PATH.")
    parser.add_argument("--preset", default="small", help="The preset to race. Default: small.")
    parser.add_argument("--tiny", action="store_true", help="Race tiny random models in place of a preset's.")
    parser.add_argument(
        "--reuse-packages",
        action="store_true",
        help="Use this Python and its packages. The Space's requirements are then only resolved.",
    )
    parser.add_argument("--only", choices=checks, help="Run one of the three checks.")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else checks:
        print(f"Checking: {name}", flush=True)
        try:
            with TemporaryDirectory(prefix="draftrace-release-") as scratch:
                checks[name](new_machine(Path(scratch).resolve(), arguments))
        except (DraftraceError, OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"The release check failed: {error}")
    print("The release check passed.")


def new_machine(folder: Path, arguments: argparse.Namespace) -> Machine:
    machine = Machine(folder, "tiny" if arguments.tiny else arguments.preset, arguments.reuse_packages)
    if arguments.reuse_packages:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        # Python reads no .pth file in a folder that is added this way, so an editable Draftrace stays out of sight.
        (site,) = folder.glob("venv/lib/*/site-packages")
        (site / "reused.pth").write_text(sysconfig.get_path("purelib"))
    else:
        subprocess.run([arguments.python, "-m", "venv", folder / "venv"], check=True)
    if arguments.tiny:
        preset = Preset(**tiny.make_family(folder / "models")._asdict())
        write_files({"home/presets/tiny.json": preset.model_dump_json().encode()}, folder)
    return machine


def check_space(machine: Machine) -> None:
    """What `deploy` uploads, with the requirements installed beside those that the Hub's builder adds."""
    files = app_files(None if machine.preset == "tiny" else machine.preset)
    write_files(files, machine.folder)
    card = SpaceCard(files["README.md"].decode()).data
    version = machine.run("python", "--version").strip()
    if not machine.reuses_packages and version.split()[1].split(".")[:2] != card["python_version"].split(".")[:2]:
        raise DraftraceError(f"That is {version}, and a Space runs {card['python_version']}.")
    added = [f"gradio[oauth,mcp]=={card['sdk_version']}", "torch<=2.13.0", "spaces"]
    dry = ["--dry-run", "--ignore-installed"] if machine.reuses_packages else []
    machine.run("python", "-m", "pip", "install", *dry, "-r", "requirements.txt", *added)
    print(f"The requirements {'resolve' if dry else 'install'} under {version}", flush=True)
    with _serving(machine, "python", "app.py", SPACE_ID="release/check", DRAFTRACE_PRESET=machine.preset) as address:
        _check_page(address)
        _check_race(report_trial(address, print))


def check_wheel(machine: Machine) -> None:
    isolation = ["--no-build-isolation"] if machine.reuses_packages else []
    machine.run("python", "-m", "pip", "wheel", "--no-deps", *isolation, "--wheel-dir", "dist", _ROOT)
    machine.install(next(machine.folder.glob("dist/*.whl")))
    _check_commands(machine)


def check_git(machine: Machine) -> None:
    """The last commit, run with nothing on PATH, and so with no C compiler."""
    machine.install(f"git+{_ROOT.as_uri()}")
    notes = _check_commands(machine, PATH=str(machine.program(""))).environment.notes
    if not any("no C compiler" in note for note in notes):
        raise DraftraceError(f"No note says that the C compiler is missing: {notes}")


def _check_commands(machine: Machine, **environment: str) -> Trace:
    where = machine.run("python", "-c", "import app, decoding; print(app.__file__, decoding.__file__)").split()
    if not all(Path(path).is_relative_to(machine.folder) for path in where):
        raise DraftraceError(f"Python found another Draftrace: {where}")
    preset, short = ("--preset", machine.preset), ("--max-new-tokens", "16")
    machine.run("draftrace", "race", "Name three rivers.", *preset, *short, "--out", "race.json", **environment)
    _check_race(trace := Trace.load(machine.folder / "race.json"))
    (machine.folder / "prompts.txt").write_text("Name three rivers.\nCount to ten.\n")
    said = machine.run("draftrace", "bench", "prompts.txt", *preset, *short, "--report", "report.html", **environment)
    if "Verdict:" not in said:
        raise DraftraceError(f"bench gave no verdict:\n{said}")
    _check_opens((machine.folder / "report.html").as_uri(), ".js-plotly-plot")
    with _serving(machine, "draftrace", "serve", *preset, **environment) as address:
        _check_page(address)
        _check_race(report_trial(address, print))
    return trace


def _check_race(trace: Trace) -> None:
    answers = [lane.token_ids for lane in trace.lanes]
    if len(answers) != len(Settings().plans) or not all(answers):
        raise DraftraceError("The race didn't have the default lanes, each with tokens.")


def _check_page(address: str) -> None:
    _check_opens(address, ".lane")
    _check_opens(f"{address}?lesson=1", ".lesson[data-state=told]")


def _check_opens(address: str, selector: str) -> None:
    """In Chromium, where a file that the installation lacks shows as an error."""
    with chromium() as browser:
        page = browser.new_page(reduced_motion="reduce")
        seen = watch(page)
        page.goto(address)
        shown, deadline = page.locator(selector).filter(visible=True), time.monotonic() + _PAGE_SECONDS
        while not (shown.count() or seen.errors) and time.monotonic() < deadline:
            page.wait_for_timeout(200)
        if seen.errors or not shown.count():
            raise DraftraceError(f"{address} doesn't show {selector}. Its errors: {seen.errors}")


@contextmanager
def _serving(machine: Machine, program: str, *arguments: str, **environment: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = machine.environment() | environment | {"GRADIO_SERVER_PORT": str(port)}
    with subprocess.Popen([machine.program(program), *arguments], cwd=machine.folder, env=environment) as server:
        try:
            _wait_for(server, address := f"http://127.0.0.1:{port}/")
            yield address
        finally:
            server.kill()


def _wait_for(server: subprocess.Popen[bytes], address: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urlopen(address).close()
            return
        except OSError:
            time.sleep(1)
    raise DraftraceError("The server didn't start.")


if __name__ == "__main__":
    main()
