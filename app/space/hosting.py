"""What differs on a Hugging Face Space: tighter limits, and on ZeroGPU a GPU that is lent by the second."""

import math
import os

import gradio as gr
from spaces.config import Config

from app.space.limits import SPACE_NEW_TOKENS, SPACE_PROMPT_TOKENS
from decoding import DraftraceError, Settings

# Estimates for an 8B target and a 0.6B draft on ZeroGPU, from its memory bandwidth. None is measured.
_COLD_START_SECONDS = 15  # copying the weights, and capturing the graphs
_PROMPT_TOKEN_SECONDS = 0.001
_TARGET_PASS_SECONDS = 0.025
_DRAFT_PASS_SECONDS = 0.004
_TOKENS_PER_ROUND = 2  # a poor draft's; a race that outlasts its reservation may be cut off


def on_zero_gpu() -> bool:
    return bool(Config.zero_gpu)


def is_public() -> bool:
    """A Space serves strangers: one preset, short races, and no uploads."""
    return on_zero_gpu() or bool(os.environ.get("SPACE_ID"))


def check_public_limits(prompt_tokens: int, settings: Settings) -> None:
    advice = "Run Draftrace on your own machine for longer races."
    if prompt_tokens > SPACE_PROMPT_TOKENS:
        raise DraftraceError(
            f"The prompt has {prompt_tokens} tokens; this Space's limit is {SPACE_PROMPT_TOKENS}. {advice}"
        )
    if settings.max_new_tokens > SPACE_NEW_TOKENS:
        raise DraftraceError(
            f"max_new_tokens is {settings.max_new_tokens}; this Space's limit is {SPACE_NEW_TOKENS}. {advice}"
        )


def gpu_seconds(prompt_tokens: int, settings: Settings) -> int:
    """The GPU time to reserve. Lanes take turns, so a race lasts as long as all of them together."""
    card = settings.card_ratio if settings.card_schedule == "overlapped" else settings.card_path_limit
    draft_passes = {"speculative": settings.speculative_k, "pard": 1, "card": card}
    per_token = sum(
        _TARGET_PASS_SECONDS
        if method == "baseline"
        else (_TARGET_PASS_SECONDS + draft_passes[method] * _DRAFT_PASS_SECONDS) / _TOKENS_PER_ROUND
        for method in settings.methods
    )
    return math.ceil(_COLD_START_SECONDS + prompt_tokens * _PROMPT_TOKEN_SECONDS + settings.max_new_tokens * per_token)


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
