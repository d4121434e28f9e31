"""The training run: generate answers, train, save and score. It runs data-parallel under `accelerate launch`."""

import functools
import hashlib
import json
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import torch
from accelerate import Accelerator

from decoding.adapt.answers import Answer
from decoding.adapt.cod import TrainingCost, cod_shares
from decoding.adapt.corpus import answer_prompts, encode_prompts, identity, split
from decoding.adapt.features import TargetFeatures
from decoding.adapt.full import FullStudent
from decoding.adapt.mask_only import MaskOnlyStudent
from decoding.adapt.projection import ProjectionStudent
from decoding.adapt.recipe import Recipe
from decoding.adapt.saving import Checkpoints
from decoding.adapt.score import Score, Student, score
from decoding.bench.prompts import Prompt
from decoding.errors import DraftraceError
from decoding.files import check_writable, claim_folder
from decoding.models import compatibility
from decoding.models.checkpoint import Checkpoint
from decoding.models.lineup import Lineup
from decoding.models.presets import BUNDLED_ADAPTER, BUNDLED_ADAPTER_BASE, Preset, find_preset, preset_names
from decoding.progress import Progress, silent
from decoding.runtime.adapter import Adapter
from decoding.runtime.devices import synchronize
from decoding.runtime.general import is_recurrent
from decoding.runtime.weights import is_native_layout

_WARM_UP_STEPS = 20


def adapt(
    prompts: list[Prompt],
    recipe: Recipe,
    out: Path,
    accelerator: Accelerator,
    *,
    save_every: int = 25,
    progress: Progress = silent,
    warn: Callable[[str], None] = warnings.warn,
) -> Score | None:
    """Train and write `out`; the main process returns its score. Called again, it resumes from `out`.work."""
    draft, writer, target = _open_models(recipe)
    start = _pard_adapter(recipe, draft) if recipe.projection else _starting_adapter(recipe, draft)
    _check(recipe, out, draft, [writer, target], to_folder=recipe.full or (recipe.projection and start is None))
    warn = warn if accelerator.is_main_process else lambda message: None
    for note in compatibility.adapter_notes(start, draft) if start else []:
        warn(note)
    training, held_out = split(prompts, recipe)
    training_ids = encode_prompts(training, writer, draft, recipe)
    held_out_ids = encode_prompts(held_out, target, draft, recipe)

    work = out.with_name(out.name + ".work")
    with accelerator.main_process_first():
        _claim(work, recipe, training + held_out)
    device = accelerator.device
    features = TargetFeatures(target, device, work / "features") if recipe.projection else None
    answer = functools.partial(
        answer_prompts, draft=draft, recipe=recipe, accelerator=accelerator, progress=progress, features=features
    )
    held_out_answers = answer(held_out_ids, writer=target, temperature=0, folder=work / "held-out")
    answers = answer(training_ids, writer=writer, temperature=recipe.temperature, folder=work / "training")

    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        student: Student
        if features:
            progress("Reading the target's hidden states", 0, 1)
            student = ProjectionStudent(draft, start, features, answers, device)
        elif recipe.full:
            student = FullStudent(draft, device, answers + held_out_answers)
        else:
            student = MaskOnlyStudent(draft, device, recipe.rank, start)
        checkpoints, cost = Checkpoints(work, accelerator, warn), TrainingCost()
        for step, loss in _train(student, answers, recipe, accelerator, checkpoints, save_every, cost):
            progress("Training" if loss is None else f"Training, loss {loss:.3f}", step, recipe.steps)
    if not accelerator.is_main_process:
        return None
    student.save(out, recipe.model_dump())
    progress("Scoring on held-out prompts", 0, 1)
    result = score(student, held_out_answers, recipe.k)
    if isinstance(student, ProjectionStudent):
        torch.nn.init.zeros_(student.weight)
        result = replace(result, without_projection=score(student, held_out_answers, recipe.k).tokens_per_pass)
    return replace(result, cost=cost)


def _open_models(recipe: Recipe) -> tuple[Checkpoint, Checkpoint, Checkpoint]:
    """The draft, the model that writes the training answers, and the one that writes the held-out ones."""
    draft = Checkpoint.open(recipe.draft)
    writer, target = (_open_writer(name) if name else None for name in (recipe.answers_from, recipe.target))
    draft = draft.drafting_for(target or writer or draft)
    return draft, writer or (target if recipe.projection else None) or draft, target or writer or draft


def _open_writer(name: str) -> Checkpoint:
    """A preset's name stands for its target, quantised as the preset says."""
    if name not in preset_names() or Path(name).exists():
        return Checkpoint.open(name)
    preset = find_preset(name)
    return Lineup.open(Preset(target=preset.target, quant=preset.quant)).checkpoints["target"]


def _check(recipe: Recipe, out: Path, draft: Checkpoint, writers: list[Checkpoint], *, to_folder: bool) -> None:
    for model in (draft, *writers):
        compatibility.check_architecture(model)
        compatibility.check_tokenizers(model, draft)
    if is_recurrent(draft.text_config):
        raise DraftraceError(f"{draft.name} has recurrent layers, which can't follow PARD's training mask.")
    if not recipe.full and not is_native_layout(draft.config):
        raise DraftraceError(f"An adapter needs a Llama, Qwen2 or Qwen3 layout. Train {draft.name} with --full.")
    if out.resolve() == draft.folder.resolve():
        raise DraftraceError(f"{out} is the draft itself; write the result somewhere else.")
    if out.exists() and not out.with_name(out.name + ".work").exists() and (out.is_file() or any(out.iterdir())):
        raise DraftraceError(f"{out} exists already. Remove it, or choose another --out.")
    check_writable(out / "config.json" if to_folder else out)


def _claim(work: Path, recipe: Recipe, prompts: list[Prompt]) -> None:
    """Check that `work` belongs to this run. A resumed run may change its steps, batch and learning rate."""
    job = recipe.model_dump(exclude={"steps", "batch", "learning_rate"})
    job["thinking"] = recipe.thinking or None  # a missing key counts as None, and older runs have no such key
    job["projection"] = recipe.projection or None
    job["prompts"] = hashlib.sha256(json.dumps(list(map(identity, prompts))).encode()).hexdigest()
    claim_folder(work, job)


def _starting_adapter(recipe: Recipe, draft: Checkpoint) -> Adapter | None:
    if recipe.start_from is None:
        return None
    if recipe.full:
        raise DraftraceError("--start-from takes an adapter. With --full, give the earlier result as --draft.")
    adapter = Adapter.load(Path(recipe.start_from))
    compatibility.check_adapter(adapter, draft)
    if (rank := adapter.header["rank"]) != recipe.rank:
        raise DraftraceError(f"{recipe.start_from} has rank {rank}; continue with --rank {rank}.")
    return adapter


def _pard_adapter(recipe: Recipe, draft: Checkpoint) -> Adapter | None:
    """What makes the draft a PARD draft, for a projection to build on. None if it is a PARD checkpoint."""
    if recipe.full or not (recipe.target or recipe.answers_from):
        raise DraftraceError("--projection needs --target, whose hidden states it reads, and can't go with --full.")
    if not is_native_layout(draft.config):
        raise DraftraceError(f"--projection needs a draft with a Llama, Qwen2 or Qwen3 layout, unlike {draft.name}.")
    if path := recipe.start_from or (BUNDLED_ADAPTER if draft.name == BUNDLED_ADAPTER_BASE else None):
        compatibility.check_adapter(adapter := Adapter.load(Path(path)), draft)
        return adapter
    if not hasattr(draft.config, "pard_token"):
        raise DraftraceError("--projection builds on PARD: give a PARD checkpoint as --draft, or --start-from ADAPTER.")
    compatibility.check_pard(draft)
    return None


def _train(
    student: Student,
    answers: list[Answer],
    recipe: Recipe,
    accelerator: Accelerator,
    checkpoints: Checkpoints,
    save_every: int,
    cost: TrainingCost,
) -> Iterator[tuple[int, float | None]]:
    """Yield (steps done, loss per answer token). A step's data depends only on its number, so resuming is exact."""
    peak = recipe.learning_rate or student.learning_rate
    model, optimizer = accelerator.prepare(student.train(), student.optimizer(peak))
    done = checkpoints.restore(student, optimizer)
    shares, per_step = cod_shares(recipe.k, recipe.ratio, recipe.min_ratio), recipe.batch * accelerator.num_processes
    yield done, None

    for step in range(done, recipe.steps):
        for group in optimizer.param_groups:
            group["lr"] = peak * min(1, (step + 1) / min(_WARM_UP_STEPS, recipe.steps / 10)) * (1 - step / recipe.steps)
        batch = {draw: _draw(answers, draw, recipe.seed) for draw in range(step * per_step, (step + 1) * per_step)}
        tokens = sum(len(answer.tokens) - answer.prompt_length for answer in batch.values()) / accelerator.num_processes
        total, began = 0.0, perf_counter()
        own = list(batch)[accelerator.process_index :: accelerator.num_processes]
        for draw in own:
            with nullcontext() if draw == own[-1] else accelerator.no_sync(model):
                loss = model(batch[draw], shares, torch.Generator().manual_seed(recipe.seed + draw)) / tokens
                accelerator.backward(loss)
            total += loss.item()
            cost.packed_tokens += len(student.last_packing.anchors)
            cost.undropped_tokens += student.last_packing.undropped_rows
        if not torch.nn.utils.clip_grad_norm_(student.parameters(), student.max_grad_norm).isfinite():
            raise DraftraceError(f"Training diverged at step {step + 1}. Run it again with a lower --learning-rate.")
        optimizer.step()
        optimizer.zero_grad()
        synchronize(accelerator.device)
        cost.steps, cost.seconds = cost.steps + 1, cost.seconds + perf_counter() - began
        if (step + 1) % save_every == 0 or step + 1 == recipe.steps:
            checkpoints.save(step + 1)
        yield step + 1, total


def _draw(answers: list[Answer], draw: int, seed: int) -> Answer:
    """The `draw`th answer of an endless series of shuffled epochs."""
    epoch, place = divmod(draw, len(answers))
    return random.Random(f"{seed} {epoch}").sample(answers, len(answers))[place]
