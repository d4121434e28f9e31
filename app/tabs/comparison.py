"""A benchmark as the Compare tab sees it: lines of progress, and a report in its folder."""

import contextlib
import logging
import zipfile
from collections.abc import Generator
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from app.server.feed import batched, line
from app.server.loader import Loader
from app.server.racer import check_settings
from app.tabs.frontend import url
from decoding import DraftraceError
from decoding.bench.document import report_html, report_json
from decoding.bench.folder import Folder, jobs_folder
from decoding.bench.prompts import BUNDLED_PROMPTS
from decoding.bench.report import list_rows
from decoding.bench.selection import Selection, select_prompts
from decoding.errors import first_line
from decoding.files import read_bytes, replacing, write_text

if TYPE_CHECKING:
    from decoding.bench.job import Bench

_REPORT = "report.json"
_REPORT_SHARE = 0.02  # of a run's time goes to reports on the way
_STOPPING_SECONDS = 10

_log = logging.getLogger(__name__)


class Source(NamedTuple):
    """The tab's fields that choose the prompts, as the browser sent them."""

    upload: str | None
    column: str | None
    limit: str | None
    skip: bool

    def select(self) -> Selection:
        path, limit = Path(self.upload or BUNDLED_PROMPTS), (self.limit or "").strip()
        if limit and not (limit.isdecimal() and len(limit) < 10 and int(limit)):
            raise DraftraceError(
                f"The sample should be a whole number of prompts, or blank for all, not {limit[:40]!r}."
            )
        column = (self.column or "").strip() or None
        return select_prompts(path, path.name, column=column, limit=int(limit) if limit else None, skip=bool(self.skip))


def preview(source: Source) -> str:
    try:
        return line(lines=source.select().lines if any(source) else [])
    except DraftraceError as error:
        return line(error=_for_the_page(error))


def compare(loader: Loader, source: Source, repeats: Any, settings: Any) -> Generator[str]:
    """Messages for assets/page/progress.js."""
    yield line(status="Reading the prompts")
    try:
        chosen, settings = source.select(), check_settings(settings)
        for _ in loader.wait():
            yield line(status="Waiting for the models to load")
        from decoding.bench.job import Bench

        with Bench(loader.engine, chosen.prompts, settings, repeats, about=chosen.about, skip=source.skip) as bench:
            yield from _run(bench)
    except DraftraceError as error:
        yield line(error=_for_the_page(error))
    except Exception as error:
        _log.exception("The comparison failed")
        yield line(error=f"The comparison failed: {first_line(error)}")


def open_report(request: Any) -> dict[str, str] | None:
    """A comparison's report, and the address of its folder. Unless it is `running`, that has every finished race."""
    if (folder := _find(request)) is None:
        return None
    path = folder.path / _REPORT
    try:
        if not request.get("running"):
            folder.wait_until_idle(_STOPPING_SECONDS)
            if not path.exists() or folder.read(".reported").get("races") != len(folder.finished()):
                _write_report(folder)
        return {"report": read_bytes(path).decode(), "folder": url(folder.path)}
    except DraftraceError:
        return None


def export_report(request: Any) -> str | None:
    """Write one of a comparison's downloads into its folder, and return its address."""
    if (folder := _find(request)) is None:
        return None
    with contextlib.suppress(DraftraceError):
        match file := request.get("file"):
            case "report.html":
                write_text(folder.path / file, report_html(folder.report()))
            case "results.csv":
                write_text(folder.path / file, folder.report().to_csv())
            case "traces.zip":
                with replacing(folder.path / file) as part, zipfile.ZipFile(part, "w", zipfile.ZIP_DEFLATED) as archive:
                    for path in map(folder.trace_path, sorted(folder.finished())):
                        archive.write(path, path.name)
            case _:
                return None
        return url(folder.path / file)
    return None


def _run(bench: "Bench") -> Generator[str]:
    folder, reported, due = bench.folder, 0, 0.0
    opening = " ".join([bench.opening, *(f"Skipped: {row}" for row in list_rows(bench.about.skipped))])

    def message(**more: Any) -> str:
        name = folder.path.name
        return line(done=bench.done, total=bench.total, opening=opening, name=name, reported=reported, **more)

    with contextlib.closing(bench.run()) as rounds:
        for _ in batched("" for _ in rounds):
            if reported < bench.done < bench.total and (began := monotonic()) >= due:
                _write_report(folder, replays=False)
                reported, due = bench.done, began + (monotonic() - began) / _REPORT_SHARE
            yield message()
    # Under its job's name a folder would be resumed, and the same comparison could never be measured again.
    stamp = f"{datetime.now():%Y-%m-%d-%H%M%S-%f}"  # short jobs can end within one second
    folder = Folder(folder.path.rename(folder.path.with_name(f"{stamp}-{folder.path.name}")))
    yield message(kept=str(folder.path))


def _write_report(folder: Folder, *, replays: bool = True) -> None:
    report = folder.report()
    write_text(folder.path / _REPORT, report_json(report, replays=replays))
    folder.write(".reported", {"races": len(report.runs) if replays else None})


def _find(request: Any) -> Folder | None:
    name = request.get("name") if isinstance(request, dict) else None
    return next((Folder(path) for path in jobs_folder().glob("*") if path.name == name and path.is_dir()), None)


def _for_the_page(error: DraftraceError) -> str:
    """The page has fields where the command has flags."""
    return str(error).replace("--column", "Column").replace("--skip-unfit", "the box above")
