"""The files of a Space, by their path in its repository: what the app needs and nothing else."""

import json
from pathlib import Path

from app.tabs.examples import examples
from decoding import DraftraceError, Trace
from decoding.files import ASSETS

_APP = Path(__file__).resolve().parents[1]
_TOP_FILES = ("app.py", "requirements.txt", "README.md", "LICENSE")
_FOLDERS = {"app": _APP, "decoding": _APP.parent / "decoding", "assets": ASSETS}
_UNNEEDED = ("app/cli/", "decoding/adapt/", "decoding/assets/", "assets/space/")
_SUFFIXES = {".py", ".c", ".h", ".js", ".css", ".html", ".svg", ".json", ".jsonl", ".safetensors"}

_STATIC_README = """\
---
title: Draftrace
emoji: 🏁
sdk: static
app_file: index.html
license: mit
short_description: Recorded races of speculative decoding, PARD and CARD
---

Recorded races of speculative decoding methods, in Draftrace's player. No model runs here.
"""


def app_files(preset: str | None) -> dict[str, bytes]:
    # A clone has the top files beside the packages; a wheel carries them among its assets.
    top = ASSETS / "space" if (ASSETS / "space").is_dir() else _APP.parent
    if missing := [name for name in _TOP_FILES if not (top / name).is_file()]:
        raise DraftraceError(f"This installation lacks {missing[0]}. Deploy from a clone.")
    files = {name: (top / name).read_bytes() for name in _TOP_FILES}
    for prefix, folder in _FOLDERS.items():
        for path in sorted(folder.rglob("*")):
            name = f"{prefix}/{path.relative_to(folder).as_posix()}"
            if path.suffix in _SUFFIXES and "/." not in name and not name.startswith(_UNNEEDED):
                files[name] = path.read_bytes()
    if preset:
        files["assets/presets.json"] = _with_preset(files["assets/presets.json"], preset)
    return files


def static_files() -> dict[str, bytes]:
    from app.export import static_site

    recordings = {example.title: Trace.load(example.recording) for example in examples()}
    return {"README.md": _STATIC_README.encode(), "index.html": static_site(recordings).encode()}


def write_files(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _with_preset(bundled: bytes, name: str) -> bytes:
    """A preset saved on this machine travels as one more bundled preset."""
    from decoding.models.presets import find_preset

    preset = find_preset(name)
    for model in filter(None, (preset.target, preset.draft, preset.pard)):
        if Path(model).expanduser().exists():
            raise DraftraceError(
                f"The preset {name!r} names {model}, which a Space can't reach. Put it on the Hub and use its id."
            )
    entry = preset.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)
    return json.dumps(json.loads(bundled) | {name: entry}, indent=2).encode()
