"""Downloads from the Hub, with progress, cancellation and clear errors."""

import re
import threading
from concurrent.futures import CancelledError, Future, wait
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download
from tqdm import tqdm

from decoding.errors import DraftraceError, first_line
from decoding.models.refusals import mismatch, some
from decoding.progress import Progress, silent

REPO_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
GGUF_ON_HUB = re.compile(rf"({REPO_ID.pattern}):([\w.-]+)")  # owner/repo:Q4_K_M

_REPORT_SECONDS = 0.2
_NO_ACCESS = (401, 403, 404)


class DownloadError(DraftraceError):
    """A model couldn't be downloaded."""


def download_gguf(repo: str, tag: str, progress: Progress = silent) -> tuple[Path, str]:
    """The repo's GGUF file whose name ends in `tag`, in any case, and the commit. Of a split file, the first part."""
    tag = tag.removesuffix(".gguf")
    any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in tag)
    for ending in ".gguf", "-?????-of-?????.gguf":  # some repos hold a file both whole and split
        patterns = [any_case + ending, f"*[-._/]{any_case}{ending}"]
        folder = download(repo, patterns, progress=progress, ignore="*mmproj*")
        present = [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf") if "mmproj" not in path.name]
        matches = [name for name in present if any(fnmatchcase(name, pattern) for pattern in patterns)]
        if found := {re.sub(r"-\d{5}-of-", "-00001-of-", name) for name in matches}:
            break
    if len(found) != 1:
        raise mismatch(f"{repo}:{tag}", f"one GGUF file whose name ends in {tag}", some(found))
    return folder / found.pop(), folder.name


def download(
    name: str, patterns: list[str], revision: str | None = None, progress: Progress = silent, ignore: str = "*/*"
) -> Path:
    """Fetch a repo's files that match. It runs in a thread, so that `progress` can cancel a stalled transfer."""
    bars: list[Any] = []
    over = threading.Event()
    result: Future[Path] = Future()

    class Bar(tqdm):  # type: ignore[misc]
        """A progress bar that counts without drawing. The Hub client makes one for files and others for bytes."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **(options | {"disable": True}))
            if options.get("unit") == "B":
                bars.append(self)

        def update(self, n: float | None = 1) -> None:
            if over.is_set():
                raise CancelledError
            self.n += n or 0

    def transfer() -> None:
        try:
            result.set_result(_snapshot(name, patterns, ignore, revision, Bar))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=transfer, name="download", daemon=True).start()
    try:
        while not wait([result], _REPORT_SECONDS).done:
            progress(f"Fetching {name}", max((min(1, bar.n / bar.total) for bar in bars if bar.total), default=0), 1)
        return result.result()
    finally:
        over.set()


def _snapshot(name: str, patterns: list[str], ignore: str, revision: str | None, bar: Any) -> Path:
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=[ignore], tqdm_class=bar
            )
        )
    except errors.HFValidationError as error:
        raise DraftraceError(f"Unknown model {name!r}: it is neither a folder nor a Hub id.") from error
    except errors.GatedRepoError as error:
        raise DownloadError(f"{name} is gated: accept its licence on the Hub and set HF_TOKEN.") from error
    except errors.RepositoryNotFoundError as error:
        raise DownloadError(f"Unknown model {name!r}: no such folder, and no public repo on the Hub.") from error
    except Exception as error:  # the Hub client passes on whatever its transport or the disk raised
        refusal = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        # A mirror or a proxy may answer with a bare status. With a revision, the repo has been found already.
        if not revision and isinstance(refusal, errors.HfHubHTTPError) and refusal.response.status_code in _NO_ACCESS:
            raise DownloadError(
                f"Unknown model {name!r}: no such folder, and the Hub doesn't offer it. "
                "Check the id, or set HF_TOKEN if it is private."
            ) from error
        raise DownloadError(f"Can't download {name}: {first_line(error)}") from error
