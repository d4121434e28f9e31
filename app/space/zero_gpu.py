"""ZeroGPU lends a GPU by the second, to a worker that it forks from the server."""

import contextlib
import gc
import math
import os
from pathlib import Path
from time import monotonic

import gradio as gr
from pydantic import PositiveFloat, TypeAdapter, ValidationError

from app.space.budget import pass_seconds, round_seconds
from decoding import DraftraceError, Settings
from decoding.files import home, write_text
from decoding.methods.machine import Machine

_ESTIMATED_COLD_START = 20.0  # seconds to copy the weights, measure the passes and capture the graphs
_TOKENS_PER_ROUND = 2  # a poor draft's; a lane with no draft model is counted at one
_PROMPT_PIECE = 32
_MARGIN = 1.25  # on measured times, which are the best of several and leave out sampling and recording
_SECONDS = TypeAdapter(PositiveFloat)


class Reservations:
    """How long to ask for the GPU. Workers leave what they measure on disk, where the server reads it."""

    def __init__(self) -> None:
        self._forked_at: float | None = None
        os.register_at_fork(after_in_child=self._note_fork)

    def seconds(self, prompt_tokens: int, settings: Settings, machine: Machine) -> int:
        """Lanes take turns, so a race lasts as long as all of them together. Any call may meet a cold worker."""
        reading = sum(pass_seconds(machine, role, _PROMPT_PIECE) for role in machine.costs or ["target"])
        per_token = sum(
            round_seconds(plan, machine) / (_TOKENS_PER_ROUND if plan.method.drafts_with else 1)
            for plan in settings.plans
        )
        racing = reading * prompt_tokens / _PROMPT_PIECE + per_token * settings.max_new_tokens
        return math.ceil(_cold_start() + racing * (_MARGIN if machine.costs else 1))

    def note_step(self, *, warm: bool) -> None:
        """Call at each step of a race. A new worker keeps how long its start took.

        It does so early if the start runs long, since ZeroGPU may end a call that outlasts its reservation.
        """
        if self._forked_at is None:
            return
        seconds = monotonic() - self._forked_at
        if warm or seconds > _cold_start():
            with contextlib.suppress(DraftraceError):  # with a read-only home the estimate stays
                write_text(_cold_start_path(), str(seconds))
        if warm:
            self._forked_at = None
            gc.freeze()  # what the warm-up made is here to stay: no collection on a visitor's quota need visit it

    def note_stopped(self) -> None:
        """Call when a race ends. A worker that was stopped while cold then idles, and that is no part of its start."""
        self._forked_at = None

    def _note_fork(self) -> None:
        self._forked_at = monotonic()


def explain(error: gr.Error) -> str:
    """An error from the GPU call as plain text, with what a visitor can do about ZeroGPU's own."""
    message = str(error.message).strip()
    if not error.title.startswith("ZeroGPU"):
        return message
    if any(word in error.title for word in ("quota", "duration", "credits")):
        advice = (
            "Hugging Face lends each visitor some GPU time a day. "
            "Sign in there for more, or ask for fewer tokens or lanes."
        )
    else:
        advice = "Try again in a moment."
    return f"{error.title}: {message.rstrip('.')}. {advice} The recordings need no GPU."


def _cold_start() -> float:
    try:
        return _MARGIN * _SECONDS.validate_json(_cold_start_path().read_bytes())
    except (OSError, ValidationError):
        return _ESTIMATED_COLD_START


def _cold_start_path() -> Path:
    return home() / "costs" / "cold-start.json"
