"""The options of `adapt` that affect its result."""

from typing import Annotated

from pydantic import Field

from decoding.limits import MAX_K, MAX_NEW_TOKENS
from decoding.options import Options

Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(Options):
    draft: str = Field(description="The model to adapt: a Hub id or a folder.")
    target: str | None = Field(None, description="The model to score the result against. Default: --answers-from.")
    answers_from: str | None = Field(
        None, description="The model, GGUF file or preset that writes the training answers. Default: the draft."
    )
    full: bool = Field(False, description="Train every weight, as the paper does, and write a PARD checkpoint.")
    projection: bool = Field(
        False, description="Train PARD-2's projection of the target's hidden states, for a draft that is PARD already."
    )
    start_from: str | None = Field(None, description="An adapter to continue training, of the same draft and rank.")
    k: int = Field(8, ge=2, le=MAX_K, description="Tokens per draft pass to train for.")
    ratio: Share = Field(0.7, description="COD: depth j keeps a share ratio^j of the anchors.")
    min_ratio: Share = Field(0.2, description="COD: no depth keeps a smaller share than this.")
    rank: int = Field(16, ge=1, le=256, description="The adapter's LoRA rank.")
    steps: int = Field(500, ge=1, description="Optimiser steps.")
    batch: int = Field(2, ge=1, description="Answers per step and process.")
    learning_rate: float | None = Field(
        None, gt=0, description="Peak rate. Default: 8e-3; --full 3e-5; --projection 1e-2."
    )
    answers: int | None = Field(None, ge=1, description="Training answers to write. Default: one per prompt.")
    answer_tokens: int = Field(128, ge=4, le=MAX_NEW_TOKENS, description="The most tokens in an answer.")
    temperature: float = Field(0.5, ge=0, description="The temperature of the training answers.")
    held_out: int = Field(24, ge=1, description="Prompts held out for scoring, up to a fifth of the file.")
    raw: bool = Field(False, description="Skip the chat template.")
    thinking: bool = Field(False, description="Let the models think before answering, unless a prompt says otherwise.")
    seed: int = Field(0, ge=0, lt=2**53, description="Seeds the answers, their order and COD's sampling.")
