"""A benchmark as the Compare tab sees it: lines of progress, and now and then a report."""

import json
import logging
import zipfile
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from app.server.feed import batched, line
from app.server.loader import Loader
from app.server.racer import check_settings
from app.tabs.frontend import url
from decoding import DraftraceError
from decoding.bench.charts import charts
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from decoding.bench.report import Report
from decoding.errors import first_line
from decoding.files import home, replacing

if TYPE_CHECKING:
    from decoding.bench.job import Bench

Step = tuple[str, str | None]  # progress, and a new report if there is one

_REPORT_SHARE = 0.02  # of the time: a report reads every trace so far

_log = logging.getLogger(__name__)


def bench_folder() -> Path:
    return home() / "bench"


def compare(loader: Loader, upload: str | None, repeats: Any, settings: Any) -> Generator[Step]:
    yield line(status="Reading the prompts"), None
    try:
        path = Path(upload) if upload else BUNDLED_PROMPTS
        prompts, settings = read_prompts(path, path.name), check_settings(settings)
        for _ in loader.wait():
            yield line(status="Waiting for the models to load"), None
        from decoding.bench.job import Bench

        yield from _run(Bench(loader.engine, prompts, settings, repeats))
    except DraftraceError as error:
        yield line(error=str(error)), None
    except Exception as error:
        _log.exception("The comparison failed")
        yield line(error=f"The comparison failed: {first_line(error)}"), None


def pack_traces(name: Any) -> str | None:
    """Zip the traces of one comparison, and return the archive's address."""
    folder = next((folder for folder in bench_folder().glob("*") if folder.name == name), None)
    if folder is None:
        return None
    with replacing(folder / "traces.zip") as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.glob("prompt-*.json")):
            archive.write(path, path.name)
    return url(folder / "traces.zip")


def _run(bench: "Bench") -> Generator[Step]:
    resumed, reported, due = bench.done, None, 0.0
    with closing(bench.run()) as rounds:
        for _ in batched("" for _ in rounds):
            report = None
            if bench.done != reported and (began := monotonic()) >= due:
                report, reported = _describe(bench.report()), bench.done
                due = began + (monotonic() - began) / _REPORT_SHARE * bool(reported)
            yield line(done=bench.done, total=bench.total, resumed=resumed), report
    # Under its job's name a folder would be resumed, and the same comparison could never be measured again.
    stamp = f"{datetime.now():%Y-%m-%d-%H%M%S-%f}"  # short jobs can end within one second
    runs, kept = bench.report().runs, bench.folder.with_name(f"{stamp}-{bench.folder.name}")
    bench.folder.rename(kept)
    final = Report([replace(run, path=kept / run.path.name) for run in runs])
    yield line(end=True, done=bench.done, total=bench.total, resumed=resumed, folder=str(kept)), _describe(final)


def _describe(report: Report) -> str:
    if not report.runs:
        return ""
    runs = [
        {
            "number": run.number,
            "repeat": run.repeat,
            "category": run.category,
            "prompt": run.prompt[:200],
            "url": url(run.path),
            "lanes": {
                method: summary.model_dump(include={"speedup", "tokens_per_second", "identical"})
                for method, summary in run.summaries.items()
            },
        }
        for run in report.runs
    ]
    return line(
        results=[asdict(result) for result in report.results()],
        charts=[json.loads(chart.update_layout(template=None).to_json()) for chart in charts(report)],
        runs=runs,
        peak_memory_bytes=report.peak_memory_bytes,
        csv=report.to_csv(),
        folder=report.runs[0].path.parent.name,
    )
