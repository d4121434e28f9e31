"""Where the project's files live, and how to read and write one safely."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from decoding.errors import DraftraceError, first_line
from decoding.limits import MAX_JSON_DEPTH

_PACKAGE = Path(__file__).resolve().parent

# A wheel carries the assets inside this package; a checkout and a Space keep them beside it.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"


def home() -> Path:
    """The folder for saved presets, unfinished jobs, measured pass costs and compiled kernels."""
    return Path(os.environ.get("DRAFTRACE_HOME") or Path.home() / ".draftrace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` once it is whole, so a kill never leaves half."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DraftraceError(f"Can't write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Fail now, before the work whose result would have nowhere to go."""
    if any(path.resolve() == source.resolve() for source in sources):
        raise DraftraceError(f"Won't overwrite {path}: it is the input.")
    if path.is_dir():
        raise DraftraceError(f"Can't write {path}: it is a folder.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise DraftraceError(f"Can't write {path}: {parent} is not a writable folder.")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise DraftraceError(f"Can't read {path}: {error.strerror or error}.") from error
    if limit is not None and len(data) > limit:
        raise DraftraceError(f"{path} is larger than the limit of {limit // 2**20} MB.")
    return data


def decode_text(data: bytes, name: str) -> str:
    """UTF-8, or what a byte-order mark says: the rule by which `json.loads` reads bytes."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise DraftraceError(
            f"{name}, line {line}: this is not {error.encoding.upper()} text. Save it as UTF-8."
        ) from None


def parse_json(data: str | bytes, name: str) -> Any:
    """JSON in any Unicode encoding, nested no deeper than the limit, whose strings are real text."""
    too_deep = DraftraceError(f"{name} is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
    try:
        value = json.loads(data)
        json.dumps(value, ensure_ascii=False).encode()  # fails on half of a surrogate pair
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " if "\n" in error.doc.strip() else ""
        raise DraftraceError(f"{name} is not valid JSON: {error.msg} ({where}column {error.colno}).") from None
    except ValueError as error:
        raise DraftraceError(f"{name} is not valid JSON: {first_line(error)}.") from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return value
        level = [child for children in containers for child in children]
    raise too_deep


def claim_folder(folder: Path, job: dict[str, Any]) -> None:
    """Make `folder` the work folder of `job`, or check that it is: a resumed run must be the same run."""
    path, job = folder / ".job", json.loads(json.dumps(job))
    if not path.exists():
        write_text(path, json.dumps(job, indent=2))
        return
    earlier = parse_json(path.read_bytes(), str(path))
    if not isinstance(earlier, dict):
        raise DraftraceError(f"{path} is damaged. Remove {folder} to start again, or choose another output.")
    if changed := [key for key in job if earlier.get(key) != job[key]]:
        raise DraftraceError(
            f"{folder} holds the work of a run with other {', '.join(changed)}. "
            "Repeat that run to resume it, remove the folder, or choose another output."
        )
