"""Splits the prompts into training and held-out sets, and caches their answers on disk."""

import itertools
import json
import random
from collections import defaultdict
from pathlib import Path

from accelerate import Accelerator
from pydantic import TypeAdapter, ValidationError

from decoding.adapt.answers import Answer, write_answers
from decoding.adapt.features import TargetFeatures
from decoding.adapt.recipe import Recipe
from decoding.bench.prompts import Prompt
from decoding.errors import DraftraceError
from decoding.files import write_text
from decoding.limits import MAX_POSITIONS
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.models.text import encode_request
from decoding.progress import Progress
from decoding.settings import Settings

# These three decide which answers each file holds. After a change, unfinished runs would generate theirs again.
_BATCH_SIZE = 48
_BATCH_TOKENS = 14_847
_LONG_SEQUENCE = 6144  # a longer one is generated alone, and is refused where training's mask is quadratic

_ANSWERS = TypeAdapter(list[Answer])
_SAMPLING_FIELDS = ("max_tokens", "temperature", "top_p", "top_k", "repetition_penalty", "seed")


def identity(prompt: Prompt) -> object:
    """The request as a JSON value, without its own sampling and length: the recipe sets those."""
    return prompt.request.model_copy(update=dict.fromkeys(_SAMPLING_FIELDS)).compact()


def split(prompts: list[Prompt], recipe: Recipe) -> tuple[list[Prompt], list[Prompt]]:
    """(training, held-out) prompts. Both take the categories round-robin; a small category repeats in training."""
    distinct = list({json.dumps(identity(prompt)): prompt for prompt in prompts}.values())
    if len(distinct) < 2:
        raise DraftraceError("Training needs at least two different prompts: one is held out.")
    random.Random(recipe.seed).shuffle(distinct)
    interleaved = [prompt for row in itertools.zip_longest(*_by_category(distinct)) for prompt in row if prompt]
    held = max(1, min(recipe.held_out, len(distinct) // 5))
    cycles = zip(*map(itertools.cycle, _by_category(interleaved[held:])), strict=False)
    training = itertools.islice(itertools.chain.from_iterable(cycles), recipe.answers or len(distinct) - held)
    return list(training), interleaved[:held]


def _by_category(prompts: list[Prompt]) -> list[list[Prompt]]:
    groups = defaultdict(list)
    for prompt in prompts:
        groups[prompt.category].append(prompt)
    return list(groups.values())


def encode_prompts(prompts: list[Prompt], writer: Checkpoint, draft: Checkpoint, recipe: Recipe) -> list[list[int]]:
    """The token ids that a race on `writer` would use. Raises DraftraceError with the place of a bad prompt."""
    longest = _LONG_SEQUENCE if recipe.full or recipe.projection else MAX_POSITIONS
    limit = min(writer.context_length, draft.context_length, longest)
    settings, encoded = Settings(raw=recipe.raw, thinking=recipe.thinking), []
    for prompt in prompts:
        try:
            encoded.append(encode_request(writer.tokenizer, prompt.request, settings))
            if (length := len(encoded[-1]) + recipe.answer_tokens) > limit:
                raise DraftraceError(f"The prompt and its answer take {length} tokens; this training allows {limit}.")
        except DraftraceError as error:
            raise DraftraceError(f"{prompt.place}: {error}" if prompt.place else str(error)) from None
    return encoded


def answer_prompts(
    prompts: list[list[int]],
    *,
    writer: Checkpoint,
    draft: Checkpoint,
    recipe: Recipe,
    temperature: float,
    folder: Path,
    accelerator: Accelerator,
    progress: Progress,
    features: TargetFeatures | None,
) -> list[Answer]:
    """Each batch is a file in `folder`. Processes share the batches, and a restart skips those whose file is intact."""
    batches = _batches([len(prompt) + recipe.answer_tokens for prompt in prompts])
    paths = {batch: folder / f"{batch.start:07d}.json" for batch in batches}
    own, label = batches[accelerator.process_index :: accelerator.num_processes], f"Writing {folder.name} answers"
    if missing := [batch for batch in own if len(_read(paths[batch])) != len(batch)]:
        runner = load_runner(writer, accelerator.device, progress=progress)
        for done, batch in enumerate(missing, start=len(own) - len(missing)):
            progress(label, done, len(own))
            answers = write_answers(
                runner,
                prompts[batch.start : batch.stop],
                stop_ids=writer.stop_ids,
                limit=recipe.answer_tokens,
                temperature=temperature,
                seed=recipe.seed + batch.start,
                features=features if features and features.caches and features.target is writer else None,
            )
            write_text(paths[batch], json.dumps(answers))
        progress(label, len(own), len(own))
    accelerator.wait_for_everyone()
    vocabulary = draft.text_config.vocab_size  # a writer with a padded vocabulary may pick an id that the draft lacks
    stored = (answer for path in paths.values() for answer in _read(path))
    return [Answer([token if token < vocabulary else 0 for token in tokens], length) for tokens, length in stored]


def _batches(lengths: list[int]) -> list[range]:
    longest = max((length for length in lengths if length <= _LONG_SEQUENCE), default=1)
    starts = set(range(0, len(lengths), min(_BATCH_SIZE, _BATCH_TOKENS // longest)))
    starts |= {edge for index, length in enumerate(lengths) if length > _LONG_SEQUENCE for edge in (index, index + 1)}
    return list(itertools.starmap(range, itertools.pairwise(sorted(starts | {len(lengths)}))))


def _read(path: Path) -> list[Answer]:
    """Empty if the file is missing or damaged."""
    try:
        return _ANSWERS.validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return []
