"""Publishes the app as a Hugging Face Space, waits for it, and tries it with one race."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi, SpaceHardware, get_token
from huggingface_hub.errors import HfHubHTTPError

from app.space.bundle import app_files, static_files, write_files
from app.tabs.trial import report_trial
from decoding import DraftraceError
from decoding.errors import first_line

Say = Callable[[str], None]

_POLL_SECONDS = 3
_START_SECONDS = 60  # until a build starts, the Hub goes on reporting how the last one ended
_WAIT_SECONDS = 45 * 60
_BUSY = ("BUILDING", "RUNNING_BUILDING", "APP_STARTING", "RUNNING_APP_STARTING")
_LOG_LINES = 25


def deploy(space: str, *, hardware: str | None, preset: str | None, static: bool, dry_run: bool, say: Say) -> None:
    """A new Space gets ZeroGPU unless `hardware` says otherwise; an existing one keeps what it has."""
    _check_options(space, hardware, preset, static)
    files = static_files() if static else app_files(preset)
    variables = {} if static else {"GRADIO_SSR_MODE": "false"} | ({"DRAFTRACE_PRESET": preset} if preset else {})
    size = f"{len(files)} files, {sum(map(len, files.values())) / 1e6:.1f} MB"
    if dry_run:
        kind = "a static Space" if static else f"a Gradio Space on {hardware or 'zero-a10g, if it is new'}"
        say(f"Would deploy {space} as {kind}, with {size}:")
        for line in [*files, *(f"variable {name}={value}" for name, value in variables.items())]:
            say(f"  {line}")
        return
    if not get_token():
        raise DraftraceError("No Hugging Face token found. Run `hf auth login`, or set HF_TOKEN to a write token.")

    api = HfApi()
    with _explained(f"create {space}"):
        _create(api, space, hardware, static)
        for name, value in variables.items():
            api.add_space_variable(space, name, value)
    say(f"Uploading {size}")
    with _explained(f"upload to {space}"):
        commit = _upload(api, space, files)
    with _explained(f"report on {space}"):
        _wait(api, space, commit, say)
        host = api.space_info(space).host
    say(f"Live at {api.endpoint}/spaces/{space}")
    if not static:
        report_trial(host or space, say)


def _check_options(space: str, hardware: str | None, preset: str | None, static: bool) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", space, re.ASCII):
        raise DraftraceError(f"Name the Space as USER/NAME, not {space[:60]!r}.")
    if static and (hardware or preset):
        raise DraftraceError("A static Space runs no models, so it takes no hardware and no preset.")
    known = [flavour.value for flavour in SpaceHardware]
    if hardware and hardware not in known:
        raise DraftraceError(f"Unknown hardware {hardware[:60]!r}. Choose from {', '.join(known)}.")


def _create(api: HfApi, space: str, hardware: str | None, static: bool) -> None:
    flavour = SpaceHardware(hardware or SpaceHardware.ZERO_A10G)
    if not api.repo_exists(space, repo_type="space"):
        sdk = "static" if static else "gradio"
        api.create_repo(space, repo_type="space", space_sdk=sdk, space_hardware=None if static else flavour)
    elif hardware:
        api.request_space_hardware(space, flavour)


def _upload(api: HfApi, space: str, files: dict[str, bytes]) -> str:
    """One commit, which also removes what an earlier version left in our folders."""
    with TemporaryDirectory() as folder:
        write_files(files, Path(folder))
        return api.upload_folder(
            repo_id=space,
            repo_type="space",
            folder_path=folder,
            commit_message="Deploy Draftrace",
            delete_patterns=sorted({f"{name.partition('/')[0]}/*" for name in files if "/" in name}) or None,
        ).oid


def _wait(api: HfApi, space: str, commit: str, say: Say) -> None:
    began, busy = time.monotonic(), None
    while (waited := time.monotonic() - began) < _WAIT_SECONDS:
        runtime = api.get_space_runtime(space)
        stage = str(runtime.stage)
        if stage in _BUSY:
            if stage != busy:
                say("Building" if "BUILDING" in stage else "Starting, and fetching the models")
            busy = stage
        elif stage == "RUNNING" and (busy or runtime.raw.get("sha", commit) == commit or waited > _START_SECONDS):
            return
        elif busy or waited > _START_SECONDS:
            details = [runtime.raw.get("errorMessage") or "", *_last_log_lines(api, space, stage == "BUILD_ERROR")]
            raise DraftraceError("\n".join([f"{space} stopped with {stage}.", *filter(None, details)]))
        time.sleep(_POLL_SECONDS)
    raise DraftraceError(f"{space} is still starting after {_WAIT_SECONDS // 60} minutes. See its logs on the Hub.")


def _last_log_lines(api: HfApi, space: str, build: bool) -> list[str]:
    with suppress(Exception):  # the stage and its message are worth reporting even with no log
        lines = [line for chunk in api.fetch_space_logs(space, build=build) for line in chunk.splitlines()]
        return lines[-_LOG_LINES:]
    return []


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        advice = {
            401: "Check the token: run `hf auth login`.",
            402: "Your plan doesn't cover this hardware. A static Space is free: try --static.",
            403: "The token must have write access there, and the plan must cover the hardware; --static needs none.",
        }.get(error.response.status_code, "")
        cause = (error.server_message or first_line(error)).strip().rstrip(".")
        raise DraftraceError(f"The Hub refused to {action}: {cause}. {advice}".strip()) from None
    except DraftraceError:
        raise
    except Exception as error:  # the Hub client passes on whatever its transport raised
        raise DraftraceError(f"Can't {action}: {first_line(error)}") from error
