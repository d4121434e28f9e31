"""Chooses the prompts to train and score on, and keeps their answers on disk."""

import itertools
import json
import random
from collections import defaultdict
from pathlib import Path

from accelerate import Accelerator

from decoding.adapt.answers import Answer, write_answers
from decoding.adapt.recipe import Recipe
from decoding.bench.prompts import Prompt
from decoding.conversation import read_conversation
from decoding.errors import DraftraceError
from decoding.files import write_text
from decoding.limits import MAX_POSITIONS
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.models.text import encode_prompt
from decoding.progress import Progress

_BATCH = 48
_BATCH_TOKENS = 14_847  # stored work is filed by batch, so a change here would spoil it


def split(prompts: list[Prompt], recipe: Recipe) -> tuple[list[Prompt], list[Prompt]]:
    """(training, held-out) prompts. Both take the categories in turn; a small one repeats in training."""
    distinct = list({json.dumps(prompt.content): prompt for prompt in prompts}.values())
    if len(distinct) < 2:
        raise DraftraceError("Training needs at least two different prompts: one is held out.")
    random.Random(recipe.seed).shuffle(distinct)
    in_turn = [prompt for row in itertools.zip_longest(*_by_category(distinct)) for prompt in row if prompt]
    held = max(1, min(recipe.held_out, len(distinct) // 5))
    cycles = zip(*map(itertools.cycle, _by_category(in_turn[held:])), strict=False)
    training = itertools.islice(itertools.chain.from_iterable(cycles), recipe.answers or len(distinct) - held)
    return list(training), in_turn[:held]


def _by_category(prompts: list[Prompt]) -> list[list[Prompt]]:
    groups = defaultdict(list)
    for prompt in prompts:
        groups[prompt.category].append(prompt)
    return list(groups.values())


def answer_prompts(
    prompts: list[Prompt],
    *,
    writer: Checkpoint,
    draft: Checkpoint,
    recipe: Recipe,
    temperature: float,
    folder: Path,
    accelerator: Accelerator,
    progress: Progress,
) -> list[Answer]:
    """Each batch is one file in `folder`, so processes share the work and a restart skips what is done."""
    room = min(writer.context_length, draft.context_length, MAX_POSITIONS)
    encoded = [_encode(prompt, writer, recipe, room) for prompt in prompts]
    longest = max(map(len, encoded)) + recipe.answer_tokens
    size = min(_BATCH, _BATCH_TOKENS // longest)
    paths = {start: folder / f"{start:07d}.json" for start in range(0, len(encoded), size)}
    own = list(paths)[accelerator.process_index :: accelerator.num_processes]
    if missing := [start for start in own if not _is_whole(paths[start])]:
        runner = load_runner(writer, accelerator.device, progress=progress)
        for done, start in enumerate(missing, start=len(own) - len(missing)):
            progress(f"Writing {folder.name} answers", done, len(own))
            answers = write_answers(
                runner,
                encoded[start : start + size],
                stop_ids=writer.stop_ids,
                limit=recipe.answer_tokens,
                temperature=temperature,
                seed=recipe.seed + start,
            )
            write_text(paths[start], json.dumps(answers))
        progress(f"Writing {folder.name} answers", len(own), len(own))
    accelerator.wait_for_everyone()
    rows = draft.text_config.vocab_size  # a padded writer may pick an id that the draft lacks
    stored = (row for path in paths.values() for row in json.loads(path.read_bytes()))
    return [Answer([token if token < rows else 0 for token in tokens], length) for tokens, length in stored]


def _encode(prompt: Prompt, writer: Checkpoint, recipe: Recipe, room: int) -> list[int]:
    try:
        ids = encode_prompt(writer.tokenizer, read_conversation(prompt.content), raw=recipe.raw)
        if (length := len(ids) + recipe.answer_tokens) > room:
            raise DraftraceError(f"The prompt and its answer take {length} tokens; the models hold {room}.")
    except DraftraceError as error:
        raise DraftraceError(f"{prompt.place}: {error}" if prompt.place else str(error)) from None
    return ids


def _is_whole(path: Path) -> bool:
    """A batch that is missing or cut short is written again, with the same seed."""
    try:
        return isinstance(json.loads(path.read_bytes()), list)
    except (OSError, ValueError):
        return False
